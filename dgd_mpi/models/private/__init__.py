"""Differentially private boosted trees, for --epsilon. All that they know of the rows comes from `privacy.budget`."""
