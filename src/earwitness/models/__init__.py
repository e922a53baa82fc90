"""PyTorch networks, one per file. Needs the train extra."""
