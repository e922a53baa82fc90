"""Reading files that are unfinished, concatenated, missing their quiet stretches, or badly timestamped."""
