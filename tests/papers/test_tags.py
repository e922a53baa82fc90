import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.papers.xie2023.tags import double_threshold, released_tag


@pytest.fixture(scope="module")
def cases(reference):
    return json.loads((reference / "temporal_tags.json").read_text())


def test_tags_of_events_equal_the_released_ones(cases):
    assert [released_tag(case["events"]) for case in cases["event_cases"]] == [
        case["tag"] for case in cases["event_cases"]
    ]


def test_segments_and_tags_of_scores_equal_the_released_ones(cases):
    assert len(cases["score_cases"]) == 60
    for case in cases["score_cases"]:
        segments = double_threshold(np.array(case["scores"]))
        assert segments == list(map(tuple, case["segments"])), case["name"]
        assert released_tag(segments) == case["tag_exact"], case["name"]


@given(st.lists(st.tuples(*[st.sampled_from([0.1, 0.5, 0.9])] * 3), min_size=1, max_size=12))
def test_repeating_each_step_changes_no_tag(steps):
    scores = np.array(steps)
    repeated = double_threshold(scores.repeat(4, axis=0))
    assert released_tag(repeated) == released_tag(double_threshold(scores, join_frames=0))
