"""A user-defined method, which accepts all flags of the train command:

mpirun -n 4 python examples/heavy_ball.py --method heavy-ball --momentum 0.5
"""

import sys

from dgd_mpi import Method, train


class HeavyBall(Method):
    """Equation (3) with Polyak's momentum: w <- P (w - eta g(w) + beta (w - previous_w))."""

    name = "heavy-ball"
    takes_momentum = True

    def init(self, w, risk, network):
        return {"w": w, "previous_w": w}

    def step(self, state, risk, network, step_size):
        w = state["w"]
        updated_w = w - step_size * risk.gradient(w) + self.momentum * (w - state["previous_w"])
        return {"w": network.damped_mix(updated_w), "previous_w": w}


if __name__ == "__main__":
    sys.exit(train.main())
