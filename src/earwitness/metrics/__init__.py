"""Evaluation, one module per family of metrics."""
