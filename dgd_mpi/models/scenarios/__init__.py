"""A mixture of experts, in which each row is predicted by the model that was selected for its scenario."""
