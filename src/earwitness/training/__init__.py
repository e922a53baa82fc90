"""Training recipes. Needs the train extra."""
