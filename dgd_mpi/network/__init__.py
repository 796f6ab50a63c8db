"""Communication between agents: the network interface, with a simulated and an MPI implementation."""
