"""Training tasks. Each network names its task in `Network.training_task`."""
