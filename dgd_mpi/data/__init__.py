"""Sharded datasets: each agent's encoded rows, with partitioning, sampling and statistics over all agents."""
