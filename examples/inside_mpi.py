"""Training inside an existing MPI program: mpirun -n 4 python examples/inside_mpi.py"""

import numpy as np
from mpi4py import MPI

import dgd_mpi

comm = MPI.COMM_WORLD
rng = np.random.default_rng(comm.rank)
X = rng.uniform(comm.rank, comm.rank + 1, (300, 1))  # each rank samples a different interval of the input
y = np.sin(3 * X[:, 0]) + 0.05 * rng.standard_normal(300)

run = dgd_mpi.fit(X, y, comm, n_features=32)

if comm.rank == 0:
    test_inputs = np.linspace(0, comm.size, 200)
    errors = run.predict(test_inputs[:, None]) - np.sin(3 * test_inputs)
    print(f"RMSE over all intervals: {np.sqrt(np.mean(errors**2)):.3f}")
