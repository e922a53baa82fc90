import pytest

from earwitness.formats.label_tables import GroundedCaption
from earwitness.training.narrator.corpus import EventSimulator, labels_in
from tests.captioning.scenes import events_of, tell

GROUNDED = [GroundedCaption("1", "clip", "a dog barks", events_of(("a dog barks", 1, 9)))]


@pytest.mark.parametrize(
    ("clause", "labels"),
    [
        ("a man speaks", ["man speaking"]),
        ("a woman talks", ["woman speaking"]),
        ("a train horn", ["train horn"]),
    ],
)
def test_a_clause_names_its_most_specific_class(clause, labels):
    assert labels_in(clause) == labels


def test_imagined_events_follow_the_caption_with_a_detectors_faults():
    simulator = EventSimulator(GROUNDED, seed=0)
    draws = [simulator.events("other", "A cat meows followed by a toilet flushing") for _ in range(200)]
    onsets = [{event.label: event.start for event in events} for events in draws]
    assert all(
        onset["cat"] < onset["toilet flush"] for onset in onsets if {"cat", "toilet flush"} == set(onset)
    )
    assert 100 < sum("cat" in onset for onset in onsets) < 160
    assert any("animal" in onset for onset in onsets)


def test_a_grounded_caption_keeps_its_own_times():
    simulator = EventSimulator(
        [*GROUNDED, GroundedCaption("2", "b", "dog", events_of(("dog", 3, 4)))], seed=0
    )
    starts = [event.start for _ in range(50) for event in simulator.events("clip", "A dog barks.")[:1]]
    assert starts.count(1) > 4 * starts.count(3)


def test_a_trained_model_learns_its_references_wording(tmp_path):
    pytest.importorskip("torch")
    from earwitness.training.narrator.corpus import Corpus, examples_of
    from earwitness.training.narrator.recipe import train

    scenes = {
        "An adult male talks as wind blows.": events_of(("wind", 0, 9), ("man speaking", 2, 4)),
        "A phone rings, followed by an infant crying.": events_of(
            ("telephone ringing", 0, 2), ("baby crying", 4, 9)
        ),
    }
    examples = [example for text, events in scenes.items() for example in examples_of(events, [text])]
    train(
        Corpus(examples * 32 * 40, [], [], examples), tmp_path, epochs=1, tuning_steps=4, seed=0, device="cpu"
    )
    assert [tell(events, str(tmp_path))[0] for events in scenes.values()] == list(scenes)
