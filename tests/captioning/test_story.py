import re
import sys
from itertools import combinations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import earwitness
from earwitness.captioning.relations import kind_of
from earwitness.captioning.story import with_story
from earwitness.export import render
from earwitness.timeline import UNIDENTIFIED, Event, Filter, Timeline, Utterance, by_onset, union

# Each label with a pattern that finds every wording of it, and none of another's.
WORDS = {
    "dog": "dog",
    "rain": "rain",
    "wind": "wind",
    "thunder": "thunder",
    "siren": "siren",
    "door slam": "door",
    "knock": "knock",
    "toilet flush": "toilet",
}
NUMBERS = [
    "once",
    "twice",
    *(f"{n} times" for n in ("three", "four", "five", "six", "seven", "eight", "nine")),
]


def heard(label, start, end, confidence=0.9, level=-30, **fields):
    return Event(label=label, start=start, end=end, confidence=confidence, level_dbfs=level, **fields)


def story(events, duration=3600, **fields):
    return with_story(Timeline(source="night.wav", duration=duration, events=by_onset(events), **fields))


@st.composite
def nights(draw):
    """Bouts of events. As from a detector, those of one sound never overlap."""
    events = []
    for label in draw(st.lists(st.sampled_from(list(WORDS)), min_size=1, unique=True)):
        now = 0
        for _ in range(draw(st.integers(1, 7))):
            now += draw(st.one_of(st.integers(1, 20), st.integers(1, 900)))
            length, pause = draw(st.sampled_from([1, 2, 9, 70, 400])), draw(st.integers(1, 50))
            for _ in range(draw(st.sampled_from([1, 1, 2, 3, 12]))):
                confidence = draw(st.sampled_from([0.3, 0.6, 0.95]))
                events.append(heard(label, now, now + length, confidence, draw(st.integers(-50, -15))))
                now += length + pause
    return story(events, max(event.end for event in events) + 130, recorded_at="2026-06-01T23:30:00")


def named(text):
    return [label for label, word in WORDS.items() if word in text.lower()]


def agrees(words, seconds):
    """A length is rounded to its last unit."""
    parts = [(int(n), {"s": 1, "m": 60, "h": 3600}[unit]) for n, unit in re.findall(r"(\d+) ([smh])", words)]
    return abs(sum(n * unit for n, unit in parts) - seconds) <= min(parts[-1][1], 60) / 2


LENGTH = r"((?:\d+ (?:second|minute|hour)s? ?)+)"


@settings(max_examples=150)
@given(nights())
def test_every_sound_order_count_and_length_of_an_episode_holds_of_its_events(night):
    indices = [index for each in night.episodes for index in each.events]
    assert len(indices) == len(set(indices))
    assert [each.start for each in night.episodes] == sorted(each.start for each in night.episodes)
    for episode in night.episodes:
        text = episode.text.lower()
        own = {
            label: [e for i in episode.events if (e := night.events[i]).label == label]
            for label in named(text)
        }
        assert own and all(own.values())
        assert episode.start == min(night.events[index].start for index in episode.events)
        assert episode.end == max(night.events[index].end for index in episode.events)
        for label, events in own.items():
            if max(event.confidence for event in events) < 0.5:
                assert "possibly" in text[: text.index(WORDS[label])]
        for clause in re.split(r", then |, with |\. ", text):
            if (
                len(labels := named(clause)) == 1
                and "again" not in text
                and "over." not in text
                and (count := re.search(rf"{'|'.join(NUMBERS)}|(\d+) times", clause))
            ):
                assert (int(count[1]) if count[1] else NUMBERS.index(count[0]) + 1) == len(own[labels[0]])
        if length := re.search(rf"(?:for|over) {LENGTH}", text):
            assert agrees(length[1], episode.seconds)
        if length := re.search(rf"{LENGTH}in all", text):
            [events] = own.values()
            assert agrees(
                length[1], sum(end - start for start, end in union((e.start, e.end) for e in events))
            )
        in_order = re.sub(r"^while [^,]*,", "", text.split(". ")[0])
        for earlier, later in combinations(map(named, re.split("then|followed by", in_order)), 2):
            for one, other in product(earlier, later):
                pairs = product(own[one], own[other])
                assert any(a.start < b.start and kind_of(a, b) == "sequential" for a, b in pairs)


@settings(max_examples=100)
@given(nights())
def test_the_text_fits_a_screen_and_its_times_are_those_of_the_sounds(night):
    text = render(night, "text")
    rows = re.findall(r"^  (\S+) +(.*)", text, re.M)
    assert len(text.splitlines()) <= 24 and len(text.split()) <= 350
    left_out = re.search(r"Left out: (\d+) lesser", text)
    assert len(rows) + int(left_out[1] if left_out else 0) == len(night.episodes)
    claims = re.findall(r"(?:[Aa]t|[Ff]rom) (\d\d:\d\d(?::\d\d)?) (?!to)([^,.]*)", night.summary)
    for when, words in (*rows, *claims) if night.duration < 20 * 3600 else ():
        hour, minute, *second = map(int, when.split("-")[0].split(":"))
        offset = (3600 * hour + 60 * minute + sum(second) - 23.5 * 3600) % 86400
        assert any(offset <= e.start < offset + 60 for e in night.events if e.label in named(words)), words


HOUR = [
    heard("siren", 1200, 1210, 0.98, -20),
    *(heard(*row) for row in [("knock", 1500, 1501), ("dog", 1503, 1505), ("footsteps", 1507, 1511)]),
    heard("door slam", 1513, 1514),
    *(heard(*row, level=-35) for row in [("rain", 1860, 2280), ("wind", 1870, 2275), ("water", 1900, 2100)]),
    *(heard("thunder", at, at + 5) for at in range(1900, 2200, 90)),
    *(heard("dog", at, at + 2) for at in range(2500, 3220, 18)),
    *(heard("car passing", at, at + 5, 0.8) for at in range(100, 3500, 330)),
    heard("gunshot", 600, 601, 0.4),
]


def test_an_hour_reads_as_a_story_by_the_clock():
    night = story(HOUR, recorded_at="2026-06-01T23:30:00")
    assert night.summary.startswith("Mostly quiet. At 23:50 a siren wails, and at 23:55 someone knocks")
    assert [" ".join(row.split()) for row in render(night, "text").splitlines() if row.startswith("  ")] == [
        "23:31-00:26 A car passes by 11 times over 55 minutes.",
        "23:40 Possibly gunfire.",
        "23:50 A siren wails for 10 seconds.",
        "23:55 Someone knocks, then a dog barks, then footsteps, then a door slams.",
        "00:01-00:08 Rain and wind for 7 minutes, with thunder four times.",
        "00:11-00:23 A dog barks on and off for 12 minutes, 40 times.",
    ]
    assert "At 0:20:00 a siren wails" in story(HOUR).summary


@pytest.mark.parametrize(
    "lesser",
    [
        heard("cat", 900, 901, confidence=0.4),
        heard("cat", 900, 901, level=-55),
        heard("click", 900, 901),
        heard(UNIDENTIFIED, 900, 901, 1.0, -10, description="a loud, sharp bang"),
    ],
)
def test_doubt_faintness_a_dull_kind_and_no_name_each_lower_importance(lesser):
    first, second = story([heard("dog", 100, 101), lesser]).episodes
    assert first.importance > second.importance


def test_a_count_that_is_mostly_guesses_is_an_upper_bound():
    barks = [heard("dog", at, at + 1, 0.9 if at == 100 else 0.3) for at in (100, 104, 108)]
    assert story(barks).episodes[0].text == "A dog barks up to three times."


def test_sounds_that_go_on_taking_turns_are_not_counted():
    turns = [
        heard(label, at + late, at + late + 1)
        for at in range(100, 140, 10)
        for label, late in [("dog", 0), ("dog", 2), ("knock", 5)]
    ]
    assert story(turns).episodes[0].text == "A dog barks, then someone knocks, and so on."


def test_a_filtered_timeline_is_not_called_quiet():
    assert "quiet" not in story([heard("dog", 9, 10)], filter=Filter(only=["dog"])).summary


def test_a_story_follows_a_review():
    night = earwitness.describe(events=[heard("dog", 100, 101, 0.3), heard("siren", 300, 301)])
    assert [each.text for each in night.episodes] == ["Possibly a dog barking.", "A siren wails."]
    reviewed = earwitness.describe(night, events=[night.events[0].model_copy(update={"confirmed": True})])
    assert [each.text for each in reviewed.episodes] == ["A dog barks."]
    assert "siren" not in reviewed.summary


def test_words_are_quoted_and_get_a_section_and_a_tier():
    said = [Utterance(start=103, end=105, text="Who is it?")]
    night = story([heard("knock", 100, 101), heard("man speaking", 103, 105)], transcript=said)
    assert night.episodes[0].text == 'Someone knocks, then a man speaks. "Who is it?"'
    assert re.search(r"Transcript\n +0:01:43 +Who is it\?", render(night, "text"))
    assert re.search('"episodes".*"transcript".*Who is it', render(night, "textgrid"), re.S)


def test_silence_and_a_clip_get_a_sentence_and_no_episodes():
    assert story([]).summary == "Nothing was heard."
    clip = story([heard("dog", 2, 6), heard("man speaking", 9, 13)], 20)
    assert (clip.summary, clip.episodes) == ("A dog barks, then a man speaks.", [])


@pytest.mark.parametrize("step", [0.3, 7, 200])
def test_the_work_grows_no_faster_than_the_events(step):
    """Counted in function calls, which no load on the machine can change."""

    def calls(count):
        labels, made = list(WORDS), []
        events = [heard(labels[i * i % 7], i * step, i * step + 0.2 + i % 3) for i in range(count)]
        sys.setprofile(lambda *_: made.append(None))
        try:
            story(events, count * step + 3600)
        finally:
            sys.setprofile(None)
        return len(made)

    assert calls(4000) < 5.5 * calls(1000)
