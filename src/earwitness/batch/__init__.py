"""Many recordings in one run: folders, resuming, worker processes, Ray, and live input."""
