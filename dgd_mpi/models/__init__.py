"""The model types. Each has a trainer that fits the rows of all sites, and a predictor made of plain arrays."""
