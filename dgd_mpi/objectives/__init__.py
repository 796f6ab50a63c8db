"""The objective that the agents minimise: loss functions, and each agent's empirical risk on its local rows."""
