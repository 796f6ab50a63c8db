"""The paper's formulas as pure functions, without NumPy.

Parameters correspond to the paper's symbols as follows:

    agents              n, the number of agents
    samples_per_agent   m, the number of rows of each agent; N = nm
    gap                 1 - sigma2, the spectral gap of the gossip matrix P
    source              r, the source (smoothness) exponent
    capacity            gamma, the capacity exponent
    iterations          t
    step_size           eta
"""
