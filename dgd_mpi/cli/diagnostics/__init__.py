"""The checks of the doctor command: the MPI library, its launcher, the hosts and the links."""
