"""PyTorch operations that several packages share."""
