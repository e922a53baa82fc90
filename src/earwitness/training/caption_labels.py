"""Finds the built-in classes in people's captions, by the patterns of the class table."""

import re
from functools import lru_cache

from earwitness.ontology.classes import ancestors, class_table

_PATTERNS = {
    label: re.compile(text) for label, row in class_table().items() if (text := row["caption_pattern"])
}


@lru_cache(maxsize=100_000)
def labels_in(clause: str) -> list[str]:
    """The most specific built-in classes that a clause names."""
    found = [label for label, pattern in _PATTERNS.items() if pattern.search(clause)]
    return [label for label in found if not any(label in ancestors(other) for other in found)]
