"""Learning a sound from a few recordings of it, with NumPy alone."""
