import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.detection.frames import Frames
from earwitness.detection.segment import segment
from earwitness.ontology.classes import SoundClass

CLASSES = [
    SoundClass("music", shortest_seconds=2.5),
    SoundClass("guitar", parent="music", rivalry="music"),
    SoundClass("piano", parent="music", rivalry="music"),
    SoundClass("click", rivalry="impact"),
    SoundClass("thud", rivalry="impact"),
    SoundClass("alarm", covered_by=("siren",)),
    SoundClass("siren"),
]


def events(seconds, block_frames=1000):
    """`seconds` holds each second's scores, by label."""
    scores = np.array([[own.get(sound.label, 0) for sound in CLASSES] for own in seconds], np.float32)
    scores[:, 0] = scores[:, :3].max(1)
    parts = np.split(scores.repeat(10, 0), range(block_frames, 10 * len(scores), block_frames))
    edges = np.cumsum([0, *map(len, parts)]) / 10
    blocks = [Frames(*edges[at : at + 2], 0.1, own, np.ones(len(own), bool)) for at, own in enumerate(parts)]
    return sorted((e.label, e.start, e.end) for state in segment(blocks, CLASSES) for e in state.closed)


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        ([{"guitar": 0.9, "piano": 0.6}] * 3, [("guitar", 0, 3)]),
        ([{"guitar": 0.7, "piano": 0.65}] * 3, [("music", 0, 3)]),
        ([{"guitar": 0.9}, {"guitar": 0.6, "piano": 0.65}, {"guitar": 0.9}], [("guitar", 0, 3)]),
        ([{"guitar": 0.9}, {"guitar": 0.6, "piano": 0.95}], [("guitar", 0, 1), ("piano", 1, 2)]),
        ([{"click": 0.6, "thud": 0.65}], [("thud", 0, 1)]),
        ([{"alarm": 0.9, "siren": 0.8}] * 3, [("siren", 0, 3)]),
        ([{"alarm": 0.9}] * 3, [("alarm", 0, 3)]),
        ([{"music": 0.9}] * 2, []),
    ],
)
def test_one_source_makes_one_event(seconds, expected):
    assert events(seconds) == expected


@given(
    st.lists(
        st.fixed_dictionaries(dict.fromkeys(("click", "thud"), st.floats(0, 1))), min_size=1, max_size=8
    ),
    st.integers(1, 30),
)
def test_rivals_never_overlap_however_the_frames_are_cut(seconds, block_frames):
    whole = events(seconds)
    assert events(seconds, block_frames) == whole
    spans = sorted(event[1:] for event in whole)
    assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans))
