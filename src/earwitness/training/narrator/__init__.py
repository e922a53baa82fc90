"""The recipe of the built-in neural captioner."""
