"""Training batches and their loader."""
