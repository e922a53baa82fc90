from collections import defaultdict

import numpy as np
import pytest

from earwitness.datasets.clips import Labeller, read_clips
from earwitness.datasets.scenes import Placement, render


def test_no_source_stands_in_two_splits(data):
    splits = defaultdict(set)
    for clip in read_clips(data):
        splits[clip.source].add(clip.split)
    assert {frozenset(own) for own in splits.values()} == {frozenset([s]) for s in ("train", "tune", "test")}


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["Bark", "Animal"], ("dog",)),
        (["Bleat"], ("sheep",)),
        (["Hiss"], ()),
        (["Jazz", "Rain"], ("music", "rain")),
    ],
)
def test_audioset_classes_become_the_most_specific_labels(data, names, labels):
    labeller = Labeller(data)
    assert labeller.labels(labeller.ontology.ids[name] for name in names) == labels


def test_a_scene_sounds_where_its_events_say():
    tone = np.pad(np.sin(np.arange(16000, dtype=np.float32)), 8000)
    audio, events = render([Placement("beep", tone, 2.0, -20)], 5, np.random.default_rng(0))
    assert [(event.start, event.end) for event in events] == [(2, 3)]
    assert 20 * np.log10(audio.reshape(5, -1).std(1)) == pytest.approx([-60, -60, -20, -60, -60], abs=2)
