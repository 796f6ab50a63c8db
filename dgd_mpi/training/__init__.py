"""The training loop, with its schedule, evaluation steps and checkpoints."""
