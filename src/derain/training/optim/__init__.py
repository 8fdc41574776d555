"""Optimizers and faster implementations of the training step."""
