"""A user-defined robust method, with fault injection to test it:

python examples/trimmed_mean.py --simulate 16 --method trimmed-mean --faulty 1 --trim 1
"""

import sys

import numpy as np

from dgd_mpi import Flag, Method, train


class TrimmedMean(Method):
    """Equation (3), with the average over the neighbours replaced by a trimmed mean of each coordinate."""

    name = "trimmed-mean"
    uses_links = True

    trim = Flag(1, "the number of values to drop at each end", least=0)
    faulty = Flag(0, "agents with an index below this add noise to every message", least=0)
    fault_size = Flag(1.0, "the standard deviation of that noise", least=0)

    def step(self, state, risk, network, step_size):
        updated_w = state["w"] - step_size * risk.gradient(state["w"])
        outgoing = updated_w.copy()
        for row, agent, rng in zip(outgoing, network.agents, network.random(), strict=True):
            if agent < self.faulty:
                row += rng.normal(0, self.fault_size, len(row))
        received = network.messages(outgoing)
        return {"w": np.array([self.compute_trimmed_mean(*pair) for pair in zip(updated_w, received, strict=True)])}

    def compute_trimmed_mean(self, local_row, neighbour_rows):
        sorted_rows = np.sort([local_row, *neighbour_rows.values()], axis=0)
        trim_count = min(self.trim, len(neighbour_rows) // 2)  # at least the median remains
        return sorted_rows[trim_count : len(sorted_rows) - trim_count].mean(axis=0)


if __name__ == "__main__":
    sys.exit(train.main())
