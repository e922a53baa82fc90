import re
from itertools import combinations, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.captioning.passages import relate, replay
from earwitness.captioning.relations import caption_tag, kind_of
from earwitness.captioning.rules import Evidence
from earwitness.loading import load_captioner
from earwitness.timeline import UNIDENTIFIED, Event
from tests.captioning.scenes import TELLTALES, events_of, scenes, tell

TAGS = st.sampled_from([None, None, 0, 1, 2, 3])


@pytest.fixture(
    scope="module",
)
def captioner():
    return load_captioner("rules")


def assert_true(text, passage):
    """Read the sentence as a person would, and hold it against the timestamps."""

    def named(words):
        return [label for label, telltale in TELLTALES.items() if telltale in words]

    def kinds(one, other):
        pairs = product(
            *([event for event in passage.events if event.label == label] for label in (one, other))
        )
        return {(kind_of(first, second), first.start < second.start) for first, second in pairs}

    words = re.sub(r"^(next|later), ", "", text.lower())
    assert set(named(words)) == {event.label for event in passage.events}
    assert caption_tag(text) == passage.tag
    behind, words = re.fullmatch(r"((?:while|as) [^,]*,)?(.*)", words).groups("")
    stages = [named(stage) for stage in re.split(r"then|followed by", words)]
    for stage in stages:
        for one, other in combinations(stage + named(behind), 2):
            assert any(kind == "simultaneous" for kind, _ in kinds(one, other))
    comes_back = re.search("again| over", words)
    for earlier, later in combinations(stages, 2):
        for one, other in product(earlier, later):
            assert ("sequential", True) in kinds(one, other)
            assert comes_back or kinds(one, other) == {("sequential", True)}


@given(events=scenes(), tag=TAGS)
def test_every_caption_is_true_and_names_only_what_was_heard(captioner, events, tag):
    for passage in relate(replay(events), tag=tag):
        assert_true(captioner.caption(passage, Evidence(), tag), passage)
        assert tag is None or passage.tag | tag == tag


@pytest.mark.parametrize(
    ("spans", "text"),
    [
        (
            [("dog", 2, 6), ("man speaking", 9, 13), ("toilet flush", 15, 17)],
            "A dog barks, then a man speaks, then a toilet flushes.",
        ),
        (
            [("rain", 0, 6), ("dog", 1, 2), ("dog", 4, 5), ("door slam", 8, 9)],
            "A dog barks twice while rain falls, followed by a door slamming.",
        ),
        (
            [("rain", 0, 9), ("dog", 1, 2), ("cat", 5, 6)],
            "While rain falls, a dog barks, followed by a cat meowing.",
        ),
        (
            [("dog", 0, 1), ("cat", 2, 3), ("dog", 4, 5)],
            "A dog barks, then a cat meows, then a dog barks again.",
        ),
        (
            [("dog", 0, 1), ("cat", 2, 3), ("dog", 4, 5), ("cat", 6, 7)],
            "A dog barks, followed by a cat meowing, twice over.",
        ),
        ([("train", 0, 9), ("train horn", 2, 5)], "A train passes by and blows its horn."),
        ([("train horn", 0, 2), ("train", 3, 9)], "A train horn blows, followed by a train passing by."),
        ([("door", 0, 2), ("creak", 0, 2), ("dog", 4, 5)], "A door creaks, followed by a dog barking."),
        ([("engine idling", 0, 9), ("engine revving", 2, 5)], "An engine idles and revs."),
        ([("engine idling", 0, 4), ("engine revving", 5, 8)], "An engine idles, then revs."),
        ([("man speaking", 0, 9), ("woman speaking", 1, 4)], "A man and a woman speak."),
        (
            [("wind", 0, 9), ("bird", 0, 8), ("man speaking", 1, 4)],
            "A man is speaking as birds are chirping and wind is blowing.",
        ),
        (
            [("knock", 0, 1), ("footsteps", 2, 5), ("door slam", 6, 7)],
            "Someone knocks, then footsteps, then a door slams.",
        ),
        ([("music", 0, 5), ("drum", 9, 10)], "Music plays, followed by drums playing."),
        ([("music", 0, 5), ("piano", 6, 10)], "A piano is playing."),
        ([("engine", 0, 9), ("truck", 0, 9)], "A truck engine is running."),
        ([("speech", 0, 2), ("man speaking", 3, 8)], "A man is speaking."),
        (
            [("my_kettle", 0, 2), ("Buckle (clothing)", 3, 4)],
            "The sound of my kettle is heard, followed by a buckle sound.",
        ),
    ],
)
def test_the_rules_read_naturally(spans, text):
    assert tell(events_of(*spans)) == [text]


def heard(*rows, **fields):
    names = ("label", "start", "end", "confidence", "level_dbfs")
    return [Event(**{"level_dbfs": -25} | dict(zip(names, row, strict=False)), **fields) for row in rows]


def test_a_doubtful_sound_is_left_out_or_told_as_such(captioner):
    def told(*rows, **fields):
        [passage] = relate(replay(heard(*rows, **fields)))
        return captioner.caption(passage, Evidence(), None)

    assert "piano" not in told(("guitar", 0, 5, 0.9), ("piano", 2, 3, 0.3))
    assert told(("dog", 0, 5, 0.9), ("cough", 2, 3, 0.3)) == "A dog barks."
    assert told(("dog", 0, 5, 0.6), ("cough", 2, 3, 0.3)) == "A dog barks, possibly with a person coughing."
    assert (
        told(("dog", 0, 5, 0.9), ("cough", 7, 8, 0.3))
        == "A dog barks, possibly followed by a person coughing."
    )
    assert told(("dog", 0, 5, 0.3)) == "Possibly a dog barking."
    assert told(("crow", 0, 1, 0.9), ("guitar", 2, 5, 0.3), ("drum", 7, 9, 0.9)) == (
        "A crow caws, then possibly a guitar playing, then drums playing."
    )
    confirmed = told(("dog", 0, 5, 0.3), ("cough", 2, 3, 0.3), confirmed=True)
    assert "cough" in confirmed and "ossibly" not in confirmed


def test_a_count_is_never_dropped(captioner):
    [passage] = relate(replay(events_of(("rain", 0, 9), ("dog", 1, 2), ("dog", 4, 5))))
    assert "twice" in captioner.caption(passage, Evidence(), None)


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        (
            [("toilet flush", 0, 6, 0.9), ("pouring", 1, 5, 0.7), ("stream", 0, 7, 0.6)],
            "A toilet is flushing.",
        ),
        ([("siren", 0, 7, 0.9), ("alarm", 0, 6, 0.7)], "A siren is wailing."),
        (
            [("toilet flush", 0, 4, 0.9), ("pouring", 6, 9, 0.7)],
            "A toilet flushes, followed by liquid pouring.",
        ),
        ([("speech", 0, 6, 0.9), ("child speaking", 6, 7, 0.3)], "Someone is speaking."),
    ],
)
def test_one_source_is_told_once(rows, text):
    assert tell(heard(*rows)) == [text]


@pytest.mark.parametrize(
    ("one", "other", "text"),
    [
        ("car passing", "traffic", "Traffic is passing by."),
        ("vehicle", "truck", "A truck engine is running."),
        ("engine", "motorcycle", "A motorcycle engine is running."),
        ("aircraft", "airplane", "An airplane engine is running."),
        ("water", "stream", "Water is flowing in a stream."),
        ("tap running", "washing up", "Water is running in a sink."),
        ("crying", "baby crying", "A baby is crying."),
        ("bell", "church bell", "Church bells are ringing."),
        ("beep", "smoke alarm", "A smoke alarm is beeping."),
    ],
)
@pytest.mark.parametrize("times", [[(0, 3), (6, 10)], [(6, 10), (0, 3)], [(0, 10), (3, 7)]])
def test_near_synonyms_are_one_sound_in_either_order_and_together(one, other, text, times):
    assert tell(heard((one, *times[0], 0.9), (other, *times[1], 0.8))) == [text]


def test_a_doubtful_synonym_gives_way_to_a_confident_one():
    assert tell(heard(("car passing", 0, 2, 0.9), ("traffic", 6, 10, 0.3))) == ["A car passes by."]


def test_other_sources_with_the_same_verb_are_both_named():
    [text] = tell(heard(("car passing", 0, 3), ("train", 6, 10)))
    assert text == "A car passes by, followed by a train passing by."


def test_the_loudest_sound_and_a_lasting_voice_are_told_among_many():
    others = [
        (label, at, at + 0.5, 0.95, -50) for at, label in enumerate(["cat", "cough", "door slam", "bell"])
    ]
    [text] = tell(heard(*others, ("thunder", 4, 6, 0.6, -10), ("man speaking", 7, 9.5, 0.55, -50)))
    assert "thunder" in text.lower() and "man" in text


def test_an_unidentified_sound_is_told_by_its_description():
    bangs = heard((UNIDENTIFIED, 0, 2, 1, -10), description="three sharp bangs")
    hum = heard((UNIDENTIFIED, 0, 9), description="a low, steady hum")
    assert tell([*bangs, *heard(("dog", 4, 5))]) == [
        "Three sharp bangs are heard, followed by a dog barking."
    ]
    assert tell([*hum, *heard(("dog", 4, 5))]) == ["A dog barks, with a low, steady hum."]


@pytest.mark.parametrize("tag", range(4))
def test_a_tag_steers_where_the_events_allow_it(captioner, tag):
    [passage] = relate(replay(events_of(("rain", 0, 10), ("dog", 1, 2), ("cough", 5, 6))))
    assert caption_tag(captioner.caption(passage, Evidence(), tag)) == tag


def test_a_tag_cannot_invent_a_relation():
    assert tell(events_of(("dog", 0, 5), ("cough", 7, 8)), tag=1) == ["A dog barks."]
