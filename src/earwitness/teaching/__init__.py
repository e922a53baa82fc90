"""Few-shot learning: what `teach` learns from a few examples, and the detector that applies it."""
