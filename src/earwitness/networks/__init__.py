"""What the PyTorch models of both papers and of our own recipes share: checkpoints and input features."""
