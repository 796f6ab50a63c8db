"""The default model for tables: a weighted average of the kernel model and boosted trees, selected by validation."""
