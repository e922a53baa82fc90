"""From blocks of audio to frame scores, and from scores to timed events."""
