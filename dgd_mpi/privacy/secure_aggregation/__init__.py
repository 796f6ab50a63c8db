"""Secure aggregation by pairwise masking, and encrypted messages. Other packages use `network.aggregator`."""
