"""The kernel model, trained by gossip."""
