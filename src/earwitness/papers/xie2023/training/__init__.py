"""The recipes of Xie et al."""
