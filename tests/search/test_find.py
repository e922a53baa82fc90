import csv
import io
import json
import shutil
from itertools import pairwise, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import earwitness
from earwitness.captioning.relations import kind_of
from earwitness.ontology.classes import known_classes
from earwitness.ontology.phrases import phrase
from earwitness.ontology.words import SoundWords
from earwitness.pipeline import Pipeline
from earwitness.search.find import matches_in
from earwitness.search.query import parse
from earwitness.settings import Settings
from earwitness.timeline import UNIDENTIFIED, Timeline, Utterance, Word
from tests.commands import describe, run
from tests.search.timelines import saved, timeline

WORDS = SoundWords()
MEANS = {
    "dog": {"dog"},
    "rain": {"rain"},
    "birds": {"bird", "crow"},
    "animal": {"dog", "bird", "crow"},
    "dog or rain": {"dog", "rain"},
    "speech": {"man speaking"},
}
sounds = st.sampled_from(sorted(MEANS))


def scenes(labels, latest=60):
    event = st.tuples(st.sampled_from(labels), st.integers(0, latest), st.integers(0, 12), st.integers(1, 9))
    rows = st.lists(event, min_size=3, max_size=12, unique_by=lambda row: row[:3])
    return rows.map(
        lambda rows: timeline(*((n, a / 2, (a + b) / 2, c / 10) for n, a, b, c in rows), duration=200)
    )


def gap(one, other):
    return max(one.start - other.end, other.start - one.end)


def answers(events, steps, without, reach):
    """Every choice of events that the words allow, as (start, end, confidence, first event)."""
    of = {words: [event for event in events if event.label in labels] for words, labels in MEANS.items()}
    choices = [list(product(of[sound], of[other] if joint else [None])) for sound, joint, other in steps]
    for chain in product(*choices):
        heads, linked = [head for head, _ in chain], list(zip(chain, steps, strict=True))
        during = [pair for pair, (_, joint, _) in linked if joint == "while"]
        near = [pair for pair, (_, joint, _) in linked if joint == "and"]
        spans = [heads + [other for _, other in near]]
        if len(chain) == 1 and during:
            spans = [[event] for event in chain[0] if event.seconds == min(e.seconds for e in chain[0])]
        if (
            all(
                a.start <= b.start and kind_of(a, b) == "sequential" and gap(a, b) <= reach
                for a, b in pairwise(heads)
            )
            and all(a is not b and kind_of(a, b) == "simultaneous" for a, b in during)
            and all(a is not b and gap(a, b) <= reach for a, b in near)
        ):
            for span in spans:
                start, end = min(e.start for e in span), max(e.end for e in span)
                if not any(e.start <= end + reach and start - reach <= e.end for e in of.get(without, [])):
                    yield start, end, min(e.confidence for pair in chain for e in pair if e)


@settings(max_examples=300)
@given(
    scenes(["dog", "rain", "bird", "crow", "man speaking"]),
    st.lists(
        st.tuples(sounds, st.sampled_from(["", "", "", "while", "and"]), sounds), min_size=1, max_size=3
    ),
    st.sampled_from([None, None, "speech", "rain"]),
    st.sampled_from([None, 0, 2, 5]),
    st.booleans(),
)
def test_find_agrees_with_a_brute_force_reading(scene, steps, without, reach, backwards):
    clauses = [f"{sound} {joint} {other}" if joint else sound for sound, joint, other in steps]
    text = " after ".join(clauses[::-1]) if backwards else " then ".join(clauses)
    text += f" without {without}" * bool(without) + f" within {reach} seconds" * (reach is not None)
    found = [(m.start, m.end, m.confidence) for m in matches_in(scene, parse(text, WORDS))]
    true = set(answers(scene.events, steps, without, 30 if reach is None else reach))
    assert set(found) <= true
    assert bool(found) == bool(true)
    if len(steps) == 1 and steps[0][1] != "and":
        assert all(any(a <= end and start <= b for a, b, _ in found) for start, end, _ in true)
    if len(steps) == 1 and not steps[0][1]:
        assert set(found) == true


def test_the_tightest_pairs_are_the_answers_and_the_surest_comes_first():
    scene = timeline(
        *[("dog", 0, 1, 0.9), ("dog", 2, 3, 0.6), ("man speaking", 4, 5, 0.9), ("man speaking", 6, 7, 0.9)],
        *[("dog", 10, 11, 0.8), ("man speaking", 12, 13, 0.95)],
    )
    found = earwitness.find("dog then man", scene)
    assert [(m.start, m.end, m.confidence) for m in found] == [(10, 13, 0.8), (2, 5, 0.6)]
    assert found[0].text == "A dog barks, then a man speaks."
    assert [m.start for m in earwitness.find("dog then man", scene, min_confidence=0.85)] == [0]


@pytest.fixture(scope="module")
def captioner():
    return Pipeline(Settings(captioner="rules", hierarchy="none"))


@settings(max_examples=100)
@given(scenes(["dog", "rain", "crow", "man speaking", "door slam"], latest=200))
def test_every_order_that_a_caption_asserts_is_found(captioner, scene):
    told = captioner.from_timeline(Timeline(source="a.wav", duration=0, events=scene.events))
    for caption in told.captions:
        for relation in caption.relations:
            first, second = (told.events[index] for index in (relation.first, relation.second))
            joint = "then" if relation.kind == "sequential" else "while"
            assert matches_in(told, parse(f"{first.label} {joint} {second.label}", WORDS))
        if not any(words in caption.text for words in ("still", "Next,", "Later,")):
            assert matches_in(told, parse(caption.text, WORDS)), caption.text


def test_every_sound_is_found_by_its_label_and_by_its_captions_words():
    for sound in known_classes():
        for words in (sound.label, phrase(sound.label).clause):
            [step] = parse(words, WORDS).steps
            assert sound.label in step.sound.labels and not step.during and not step.near, words


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("The take where a dog barks and then a man speaks.", "dog then man speaking"),
        ("a door slams after footsteps", "footsteps then door slam"),
        ("after footsteps, a door slams", "footsteps then door slam"),
        ("man preceded by either a dog or a cat", "dog or cat then man"),
        ("first a dog, then a cat", "dog then cat"),
        ("DOG, followed by  cat", "dog then cat"),
        ("dog before cat within half a minute", "dog then cat"),
        ("glass then alarm within 2 minutes", "glass then alarm within 120s"),
        ("within 1:30, dog then cat", "dog then cat within 1.5 min"),
        ("dog within ten seconds of a cat", "dog and cat within 10"),
        ("thunder while it rains", "thunder during rain"),
        ("while it rains, a dog barks, then a cat", "dog while rain then cat while rain"),
        ("dog, cat or crow", "dog or cat or crow"),
        ("birds but no speech or music", "bird without speech without music"),
    ],
)
def test_queries_are_typed_as_people_say_them(typed, plain):
    assert parse(typed, WORDS) == parse(plain, WORDS)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("", "say what to find"),
        ("dog then", 'ends with "then"'),
        ("without dog", "what to find as well"),
        ("dog then cat within a while", "takes a time"),
        ("dog then cat within 3 days", "takes a time"),
        ("two dogs", 'cannot read "two"'),
        ("dog never barks", 'cannot read "never"'),
        ("dog after dawn", 'cannot read "dawn"'),
        ("dog not after midnight", "one stretch of time"),
        ("dog on 31 June", "not a date"),
        ("dog after 25:00", "not a time of day"),
        ("thundr", 'did you mean "thunder"'),
    ],
)
def test_a_query_that_cannot_be_read_is_wrong_usage(query, cause, tmp_path):
    ended = run("find", query, saved(tmp_path))
    assert (ended.returncode, ended.stdout) == (2, "")
    assert cause in ended.stderr


@pytest.mark.parametrize(
    ("typed", "read", "hours"),
    [
        ("dog after midnight", "from 00:00 to 06:00", [0, 5]),
        ("dog before midnight", "from 18:00 to 24:00", [22, 23]),
        ("dog between 11 pm and 6:30", "from 23:00 to 06:30", [23, 0, 5, 6]),
        ("dog between 9 and 11 p.m.", "from 21:00 to 23:00", [22]),
        ("dog after 11pm but before 2am", "from 23:00 to 02:00", [23, 0]),
        ("at 5 am, a dog", "from 05:00 to 06:00", [5]),
        ("dog between 6:00 and 22:30", "from 06:00 to 22:30", [22, 6, 7]),
        ("dog on 2 June", "on 2 June", [0, 5, 6, 7]),
        ("dog on June 1st, 2026", "on 1 June 2026", [22, 23]),
        ("dog on 2025-06-02", "on 2 June 2025", []),
        ("dog on Monday night", "beginning on Monday", [22, 23, 0, 5]),
        ("anything in the morning", "from 06:00 to 12:00", [6, 7]),
    ],
)
def test_times_are_those_of_the_clock_and_are_read_back(typed, read, hours):
    barks = [("dog", 3600 * hour, 3600 * hour + 1) for hour in (0, 1, 2, 7, 8, 9)]
    night = timeline(*barks, duration=36000, recorded_at="2026-06-01T22:15:00+02:00")
    assert str(parse(typed, WORDS)).endswith(read)
    assert [int(match.clock[11:13]) for match in earwitness.find(typed, night)] == hours


def test_a_sound_that_runs_into_the_hours_is_found_and_a_recording_without_a_clock_is_named():
    rain = timeline(("rain", 0, 7200), duration=7200, recorded_at="2026-06-01T23:00:00")
    with pytest.warns(UserWarning, match="1 recording passed over: the time of day is unknown"):
        found = earwitness.find("rain after midnight", [rain, timeline(("rain", 0, 9), source="b.wav")])
    assert [match.source for match in found] == ["a.wav"]


SCENE = timeline(
    *[("dog", 0, 1, 0.9, -12), ("dog", 5, 6, 0.8, -50), ("dog", 100, 101, 0.7, -32), ("rain", 110, 120)],
    *[("door", 130, 131, 0.9), ("door", 140, 141, 0.8), ("creak", 139.5, 140.5, 0.9)],
    *[("train horn", 150, 151, 0.99), ("horn", 160, 161, 0.6), (UNIDENTIFIED, 170, 171, 1.0, -10)],
    duration=200,
)


@pytest.mark.parametrize(
    ("query", "starts"),
    [
        ("loud dog", [0]),
        ("a dog barks faintly", [5]),
        ("loud", [0, 170]),
        ("dog barks twice", [0, 5]),
        ("dog 3 times", []),
        ("door creak", [139.5]),
        ("car horn", [160, 150]),
        ("horn", [150, 160]),
    ],
)
def test_levels_counts_compounds_and_ranks(query, starts):
    assert [match.start for match in earwitness.find(query, SCENE)] == starts


def test_an_unknown_word_is_passed_over_and_named():
    with pytest.warns(UserWarning, match='passed over "heavy"'):
        assert [match.start for match in earwitness.find("heavy rain", SCENE)] == [110]


def test_no_absence_is_claimed_of_a_sound_that_the_detector_cannot_name(tmp_path):
    saved(tmp_path, ("dog", 1, 2))
    assert "no recording has [cat]" in run("find", "cat", tmp_path).stderr
    for query in ("harmonica or cat", "dog without harmonica"):
        ended = run("find", query, tmp_path)
        assert "has no class for [harmonica]" in ended.stderr and "no recording has" not in ended.stderr
        assert not ended.stdout


def said(text, start, language="en"):
    words = [Word(text=word, start=start + at, end=start + at + 1) for at, word in enumerate(text.split())]
    return Utterance.of(words, language)


@pytest.mark.parametrize(
    ("query", "spans"),
    [
        ('"WHO is it"', [(4, 7)]),
        ("knock then \u201cwho is it?\u201d", [(1, 7)]),
        ('"who is it" then knock', []),
        ('"ho is"', []),
        ('"it dont"', []),
        ('"dont come after midnight"', [(20, 24)]),
        ('"knock"', [(1, 2)]),
        ('"knock then dog"', [(1, 10)]),
        ('"dog"', [(9, 10), (31, 32)]),
        ('knock without "who"', []),
    ],
)
def test_words_in_quotes_are_looked_up_in_the_transcript(query, spans):
    transcript = [said("Hello, who is it?", 3), said("Don't come after midnight.", 20), said("Good dog!", 30)]
    scene = timeline(("knock", 1, 2), ("dog", 9, 10), transcript=transcript)
    assert sorted((match.start, match.end) for match in earwitness.find(query, scene)) == spans


def test_words_are_found_in_a_language_without_spaces_and_need_a_transcript(tmp_path):
    [match] = earwitness.find('"是谁"', timeline(transcript=[said("请问 你是 谁？", 3, "zh")]))  # noqa: RUF001
    assert (match.start, match.end) == (4, 6)
    assert "--transcribe" in run("find", '"who is it"', saved(tmp_path, ("dog", 1, 2))).stderr


def test_taught_sounds_are_found_by_their_words(tmp_path):
    saved(tmp_path, ("Tom and Jerry", 1, 2), ("my dog", 5, 6))
    assert [m.labels for m in earwitness.find("tom and jerry then my dog", tmp_path)] == [
        ("Tom and Jerry", "my dog")
    ]
    assert [m.start for m in earwitness.find("dogs", tmp_path)] == [5]


def test_the_formats_give_the_file_the_time_the_clock_and_a_sentence(tmp_path):
    saved(
        tmp_path / "north",
        ("dog", 59, 61, 0.5),
        source="=a.wav",
        duration=99,
        recorded_at="2026-06-01T23:59:30",
    )
    saved(tmp_path, ("dog", 1, 2, 0.9), source="=b.wav")
    text = run("find", "barking", tmp_path)
    assert "dog]" in text.stderr
    assert (
        text.stdout.splitlines()[1]
        == "north/=a.wav  0:59.0 - 1:01.0  on 2026-06-02 00:00:29   50%  A dog barks."
    )
    rows = json.loads(run("find", "dog", tmp_path, "-f", "json", "--limit", 1).stdout)
    assert [(row["source"], row["start"], row["clock"]) for row in rows] == [("=b.wav", 1, None)]
    table = csv.DictReader(io.StringIO(run("find", "dog", tmp_path, "-f", "csv").stdout))
    assert [row["source"] for row in table] == ["'=b.wav", "north/=a.wav"]
    nothing = run("find", "cat", tmp_path, "-f", "json")
    assert (nothing.returncode, json.loads(nothing.stdout)) == (0, [])


def test_one_bad_file_costs_only_itself(tmp_path):
    good = saved(tmp_path, ("dog", 1, 2))
    (tmp_path / "b.wav.json").write_bytes(good.read_bytes()[:150])
    saved(tmp_path, source="c.wav", recorded_at="yesterday")
    (tmp_path / "d.wav").write_text("no sound")
    (tmp_path / "notes.json").write_text('[{"source": "a.wav"}]')
    ended = run("find", "dog", tmp_path, tmp_path / "absent", "-f", "json")
    assert (ended.returncode, len(json.loads(ended.stdout))) == (1, 1)
    assert [name in ended.stderr for name in ("b.wav.json", "c.wav", "d.wav", "absent", "notes")] == [
        1,
        1,
        1,
        1,
        0,
    ]
    with pytest.warns(UserWarning):
        assert len(earwitness.find("dog", tmp_path)) == 1
    with pytest.raises(earwitness.EarwitnessError, match="absent"):
        earwitness.find("dog", tmp_path / "absent")


def test_an_output_folder_is_searched_whatever_its_formats_and_an_edit_wins(example, tmp_path):
    def starts(query, *paths):
        return [m["start"] for m in json.loads(run("find", query, *paths, "-f", "json").stdout)]

    recording, out = shutil.copy(example, tmp_path / "yard.ogg"), tmp_path / "out"
    describe(recording, "-f", "csv", "-o", out)
    heard = starts("birds", recording)
    assert heard and starts("birds", out) == starts("birds", tmp_path, out, recording) == heard
    edited = json.loads(describe(recording, "-f", "json").stdout)
    next(event for event in edited["events"] if event["start"] == heard[0])["label"] = "cat"
    for place in (tmp_path / "yard (1).json", out / "yard.ogg.json"):
        place.write_text(json.dumps(edited))
        assert (starts("cat", tmp_path), starts("birds", tmp_path)) == (heard[:1], heard[1:])
        place.unlink()
