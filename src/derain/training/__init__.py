"""Recipes, tasks and the training loop. Requires the extra `train`."""
