"""The transport interface and the detection of MPI launchers."""
