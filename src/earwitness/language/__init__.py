"""Passages, captions and summaries."""
