"""The temporal tag of a caption, by the conjunctions that Xie et al. list."""

import re

SEQUENTIAL_WORDS = frozenset({"follow", "followed", "then", "after"})
SIMULTANEOUS_WORDS = frozenset({"while", "and", "when", "with", "as"})


def caption_tag(caption: str) -> int:
    """0 one sound, 1 simultaneous, 2 sequential, 3 both. "And then" gives 3; "before" does not count."""
    words = set(re.findall(r"\w+", caption.lower()))
    return 2 * bool(words & SEQUENTIAL_WORDS) + bool(words & SIMULTANEOUS_WORDS)


def is_sequential(caption: str) -> bool:
    return caption_tag(caption) >= 2
