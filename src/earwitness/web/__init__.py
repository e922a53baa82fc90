"""The HTML pages, with their sound and spectrograms."""
