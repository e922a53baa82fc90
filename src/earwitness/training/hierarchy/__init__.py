"""The recipe of the hierarchy that reads events: the built-in one, and those of users."""
