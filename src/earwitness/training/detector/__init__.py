"""The recipe of the built-in detector."""
