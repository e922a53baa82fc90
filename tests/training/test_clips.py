from collections import defaultdict

import numpy as np
import pytest

from benchmarks.rendering import Placement, render
from earwitness.errors import EarwitnessError
from earwitness.training.clips import Labeller, read_clips, read_extra_clips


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
        (["Hiss"], ("hiss",)),
        (["Reverberation"], ()),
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


def test_extra_clips_are_labelled_with_the_classes_own_names(tmp_path):
    manifest = tmp_path / "manifest.csv"
    manifest.write_text("Path;Label;Source;Seconds\na.flac;Toilet_Flush;home;2,5\n")
    [clip] = read_extra_clips(tmp_path)
    assert (clip.path, clip.labels, clip.seconds) == (tmp_path / "a.flac", ("toilet flush",), 2.5)

    manifest.write_text("path,label,source,seconds\na.flac,dragon,cave,1\n")
    with pytest.raises(EarwitnessError, match="line 2: no class is called dragon"):
        read_extra_clips(tmp_path)
