"""Gossip protocols: the implementations of the `network` argument that a method receives."""
