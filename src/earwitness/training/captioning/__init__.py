"""Xie et al.: the detector and the four captioners, trained, loaded and compared."""
