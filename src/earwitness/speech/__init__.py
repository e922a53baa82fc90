"""What was said: Whisper, run only where the detector hears speech."""
