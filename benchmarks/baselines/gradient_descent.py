"""Decentralised gradient descent on the synthetic problem, with cached Gram matrices, in DISROPT, mpi4py and tvopt.

Each implementation takes the command's arguments and the dense gossip matrix `p`. It returns the seconds of the
iterations, and the final iterates of shape (agent_count, feature_count), which are None except on rank 0.
"""

import argparse
import json
import time
from typing import Any

import numpy as np

from dgd_mpi.data.synthetic import Synthetic
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.utils.arrays import allocate_aligned_zeros


def _compute_normal_equations(agent: int, arguments: argparse.Namespace) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gram matrix X'X / m and the right-hand side X'y / m of the rows of `agent`."""
    inputs, targets = Synthetic(arguments.feature_count).sample_rows(arguments.row_count, 0, agent)
    return inputs.T @ inputs / len(targets), inputs.T @ targets / len(targets)


def _get_neighbours(p: np.ndarray, rank: int) -> list[int]:
    return [int(agent) for agent in np.flatnonzero(p[rank]) if agent != rank]


def _run_disropt(arguments: argparse.Namespace, p: np.ndarray) -> tuple[float, Any]:
    from disropt.agents import Agent
    from disropt.algorithms import SubgradientMethod
    from disropt.functions import AbstractFunction
    from disropt.problems import Problem
    from mpi4py.MPI import COMM_WORLD

    rank = COMM_WORLD.rank
    gram, right_hand_side = _compute_normal_equations(rank, arguments)

    class QuadraticRisk(AbstractFunction):
        input_shape = (len(gram), 1)
        output_shape = (1, 1)
        differentiable = True
        affine = False
        quadratic = False

        def __init__(self) -> None:
            self.right_hand_side = right_hand_side[:, None]

        def subgradient(self, w: np.ndarray) -> np.ndarray:
            return gram @ w - self.right_hand_side

    neighbours = _get_neighbours(p, rank)
    agent = Agent(in_neighbors=neighbours, out_neighbors=neighbours, in_weights=p[rank].tolist())
    agent.set_problem(Problem(QuadraticRisk(), force_general_problem=True))
    method = SubgradientMethod(agent, np.zeros((len(gram), 1)))
    COMM_WORLD.Barrier()
    start_time = time.perf_counter()
    method.run(arguments.iteration_count, arguments.step_size)
    seconds = time.perf_counter() - start_time
    iterates = COMM_WORLD.gather(method.get_result()[:, 0])
    return seconds, iterates and p @ iterates  # DISROPT mixes before its step, so one more mix gives equation (3)


def _run_numpy_loop(arguments: argparse.Namespace, p: np.ndarray) -> tuple[float, Any]:
    from mpi4py.MPI import COMM_WORLD

    rank = COMM_WORLD.rank
    gram, right_hand_side = _compute_normal_equations(rank, arguments)
    neighbours = _get_neighbours(p, rank)
    graph_comm = COMM_WORLD.Create_dist_graph_adjacent(neighbours, neighbours)
    self_weight = p[rank, rank]
    neighbour_weights = p[rank, neighbours]
    step_size = arguments.step_size
    w = np.zeros(len(gram))
    received = np.empty((len(neighbours), len(gram)))
    graph_comm.Barrier()
    start_time = time.perf_counter()
    for _ in range(arguments.iteration_count):
        updated_w = w - step_size * (gram @ w - right_hand_side)
        graph_comm.Neighbor_allgather(updated_w, received)
        w = self_weight * updated_w + neighbour_weights @ received
    return time.perf_counter() - start_time, COMM_WORLD.gather(w)


def _run_blas_loop(arguments: argparse.Namespace, p: np.ndarray) -> tuple[float, Any]:
    """Run the cheapest iteration that Python allows: a symv, an exchange and a weighted sum in preallocated buffers."""
    from mpi4py.MPI import COMM_WORLD
    from scipy.linalg.blas import dsymv

    rank = COMM_WORLD.rank
    unaligned_gram, right_hand_side = _compute_normal_equations(rank, arguments)
    gram = allocate_aligned_zeros(unaligned_gram.shape).T
    gram[...] = unaligned_gram
    neighbours = _get_neighbours(p, rank)
    graph_comm = COMM_WORLD.Create_dist_graph_adjacent(neighbours, neighbours)
    weights = p[rank, [rank, *neighbours]]
    step_size = arguments.step_size
    scaled_right_hand_side = step_size * right_hand_side
    w = np.zeros(len(gram))
    rows = np.empty((1 + len(neighbours), len(gram)))
    local_row, received = rows[0], rows[1:]
    graph_comm.Barrier()
    start_time = time.perf_counter()
    for _ in range(arguments.iteration_count):
        np.add(w, scaled_right_hand_side, local_row)
        dsymv(-step_size, gram, w, 1.0, local_row, 0, 1, 0, 1, 1, 1)
        graph_comm.Neighbor_allgather(local_row, received)
        weights.dot(rows, w)
    return time.perf_counter() - start_time, COMM_WORLD.gather(w)


def _run_tvopt(arguments: argparse.Namespace, p: np.ndarray) -> tuple[float, Any]:
    """Simulate all agents in one process, with the protocol of the paper's Appendix A."""
    from tvopt import costs, distributed_solvers, networks

    equations = [_compute_normal_equations(agent, arguments) for agent in range(len(p))]
    cost = costs.SeparableCost([costs.Quadratic(gram, -vector[:, None]) for gram, vector in equations])
    problem = {"f": cost, "network": networks.Network((p > 0) & ~np.eye(len(p), dtype=bool), p)}
    start_time = time.perf_counter()
    iterates = distributed_solvers.dpgm(problem, arguments.step_size, num_iter=arguments.iteration_count)
    return time.perf_counter() - start_time, iterates[:, 0].T


IMPLEMENTATIONS = {"disropt": _run_disropt, "numpy": _run_numpy_loop, "blas": _run_blas_loop, "tvopt": _run_tvopt}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("implementation", choices=IMPLEMENTATIONS)
    parser.add_argument("topology")
    for name in "agent_count", "row_count", "feature_count", "iteration_count":
        parser.add_argument(name, type=int)
    parser.add_argument("step_size", type=float)
    arguments = parser.parse_args()
    p = gossip_matrix(arguments.topology, arguments.agent_count).dense()
    seconds, iterates = IMPLEMENTATIONS[arguments.implementation](arguments, p)
    if iterates is not None:
        timing = {"iteration_seconds": seconds / arguments.iteration_count}  # under the same keys as in report.json
        print(json.dumps({"timing": timing, "iterates": np.array(iterates).tolist()}))


if __name__ == "__main__":
    main()
