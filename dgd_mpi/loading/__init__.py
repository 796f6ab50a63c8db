"""Loading of training, test and prediction data: from files or arrays to each agent's encoded rows."""
