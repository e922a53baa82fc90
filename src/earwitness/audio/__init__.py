"""Decoding into blocks, and the mel front end."""
