"""Slow, direct implementations to check the product against."""

import numpy as np


def build_metropolis_matrix(edges, agent_count):
    degrees = [sum(agent in edge for edge in edges) for agent in range(agent_count)]
    p = np.zeros((agent_count, agent_count))
    for u, v in edges:
        p[u, v] = p[v, u] = 1 / (1 + max(degrees[u], degrees[v]))
    return p + np.diag(1 - p.sum(axis=1))


def run_equation_3(p, inputs, targets, step_size, iterations, decay=0.0):
    """Apply the paper's update one sample at a time. Its m is the mean shard size, which pools unequal shards."""
    agents = range(len(p))
    m = sum(map(len, inputs)) / len(p)
    w = [np.zeros(inputs[0].shape[1]) for _ in agents]
    for t in range(1, iterations + 1):
        gradients = [sum((w[u] @ x - y) * x for x, y in zip(inputs[u], targets[u], strict=True)) / m for u in agents]
        w = [sum(p[v, u] * (w[u] - step_size * t**-decay * gradients[u]) for u in agents) for v in agents]
    return np.array(w)


def solve_pooled_ridge(inputs, targets, ridge):
    x, y = np.concatenate(inputs), np.concatenate(targets)
    return np.linalg.solve(x.T @ x / len(x) + ridge * np.eye(x.shape[1]), x.T @ y / len(x))


def compute_rmse(predicted, actual):
    return float(np.sqrt(np.mean(np.square(predicted - actual))))
