"""The privacy policy, and the aggregation of statistics across agents."""
