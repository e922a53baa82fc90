"""From a drafted timeline to a checked training set."""
