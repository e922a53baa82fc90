import pytest

from earwitness.formats.label_tables import read_grounding
from earwitness.metrics.order import (
    asserted_pairs,
    named_sounds,
    order_against_captions,
    order_against_events,
)
from earwitness.ontology.classes import known_classes
from earwitness.timeline import Event

DOG, MAN, WOMAN = "animal/dog", "speech/man", "speech/woman"


@pytest.mark.parametrize(
    "caption",
    [
        "A dog barks, then a man speaks.",
        "Barking followed by a male voice",
        "A dog barks before a man talks",
        "A man speaks after a dog barks.",
        "After a dog barks, a man speaks.",
        "Before a man speaks, a dog barks.",
        "A man speaks, preceded by a dog whimpering.",
        "A dog barks and a man speaks afterwards.",
        "A dog barks. After that, a man speaks.",
        "A dog barks, then a man speaks while rain falls.",
        "A dog barks, then a man speaks, then the dog barks again.",
    ],
)
def test_ways_to_say_that_the_dog_came_first(caption):
    assert asserted_pairs(caption) == {(DOG, MAN)}


@pytest.mark.parametrize(
    "caption",
    [
        "A dog barks and a man speaks.",
        "A dog barks while a man speaks.",
        "A dog barks. A man speaks.",
        "A man speaks, and now and then a dog barks.",
        "A man speaks next to a dog.",
        "A car starts, then the engine revs.",
    ],
)
def test_captions_that_assert_no_order(caption):
    assert asserted_pairs(caption) == set()


def test_a_person_is_speech_only_where_they_speak():
    assert set(named_sounds("a man and a woman are talking")) == {MAN, WOMAN}
    assert set(named_sounds("a woman speaks and a man laughs")) == {WOMAN, "laughter"}


def test_every_class_of_the_detector_is_a_known_sound():
    assert [sound.label for sound in known_classes() if len(named_sounds(sound.label)) != 1] == []


EVENTS = [
    Event(label="rain", start=0, end=10),
    Event(label="Dog", start=0, end=2),
    Event(label="Male speech, man speaking", start=4, end=6),
    Event(label="Dog", start=8, end=9),
]


@pytest.mark.parametrize(
    ("caption", "precision", "recall"),
    [
        ("A dog barks, then a man speaks.", 1, 1),
        ("A dog barks, then someone talks.", 1, 1),
        ("A man speaks, then a dog barks.", 0, 0),
        ("A dog barks, then a woman speaks.", 0, 0),
        ("Rain falls, then a dog barks.", 0, 0),
        ("A dog barks and a man speaks.", 0, 0),
        ("A dog barks, then a man speaks and a bell rings.", 0.5, 1),
    ],
)
def test_order_against_timestamps(caption, precision, recall):
    scores = order_against_events([caption], [EVENTS])
    assert (scores["order_precision"], scores["order_recall"]) == (precision, recall)


def test_accuracy_sets_wrongly_named_sounds_aside():
    scores = order_against_events(["A dog barks, then a man speaks and a bell rings."], [EVENTS])
    assert (scores["order_accuracy"], scores["order_judged"], scores["order_asserted"]) == (1, 1, 2)


def test_most_references_decide():
    references = ["A dog barks, then a man speaks", "Speech after barking", "A man talks before a dog barks"]
    right, swapped = (
        order_against_captions([caption], [references])
        for caption in ("Barking followed by a man talking", "A man talking followed by barking")
    )
    assert (right["order_f1"], swapped["order_f1"], right["order_true"]) == (1, 0, 1)


def test_people_s_captions_pass_and_the_same_swapped_fail(data):
    clips = [
        c for c in read_grounding(data / "audiogrounding" / "val.csv") if c.caption.count("followed by") == 1
    ]
    events = [clip.events for clip in clips]
    swapped = [" followed by ".join(reversed(clip.caption.split("followed by"))) for clip in clips]
    assert order_against_events([clip.caption for clip in clips], events)["order_accuracy"] > 0.8
    assert order_against_events(swapped, events)["order_accuracy"] < 0.25
