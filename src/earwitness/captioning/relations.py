"""How two events stand in time (Algorithm 1 of Xie et al.), and temporal tags.

Equal onsets and an overlap of exactly half are simultaneous. The authors' code differs there.
"""

import re
from typing import Literal

from earwitness.timeline import Span

Kind = Literal["sequential", "simultaneous"]
SIMULTANEOUS, SEQUENTIAL = 1, 2  # the two bits of a tag, which is 0 for one sound or none
_ROUNDING_SECONDS = 1e-6  # so that floating point does not decide an exact half
SEQUENTIAL_WORDS = frozenset({"follow", "followed", "then", "after"})
SIMULTANEOUS_WORDS = frozenset({"while", "and", "when", "with", "as"})


def kind_of(one: Span, other: Span) -> Kind:
    """Sequential if the earlier runs on past the later one's onset by less than half of the shorter."""
    first, second = (one, other) if one.start <= other.start else (other, one)
    half = min(first.seconds, second.seconds) / 2
    return "sequential" if first.end - second.start < half - _ROUNDING_SECONDS else "simultaneous"


def caption_tag(caption: str) -> int:
    """The tag by the conjunctions that the paper lists. "And then" gives 3; "before" does not count."""
    words = set(re.findall(r"\w+", caption.lower()))
    return 2 * bool(words & SEQUENTIAL_WORDS) + bool(words & SIMULTANEOUS_WORDS)


def is_sequential(caption: str) -> bool:
    return caption_tag(caption) >= 2
