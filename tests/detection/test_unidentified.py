from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import earwitness
from earwitness.audio.mixing import noise
from earwitness.audio.pieces import AudioBlock
from earwitness.detection.audibility import audible_frames
from earwitness.detection.frames import Frames
from earwitness.detection.segment import segment
from earwitness.detection.unidentified import UnexplainedStretches
from earwitness.ontology.classes import SoundClass
from earwitness.timeline import UNIDENTIFIED

RATE, HOP = 16000, 0.08
CLASSES = [
    SoundClass("animal", "/m/0jbk"),
    SoundClass("dog", "/m/0bt9lr", parent="animal"),
    SoundClass("cat", "/m/01yrx", parent="animal"),
    SoundClass("beep", "/m/02fs_r"),
    SoundClass("rain", "/m/06mb1"),
    SoundClass("my kettle"),
]


def hiss(seconds, level_db, slope=0.0):
    return noise(round(seconds * RATE), level_db, np.random.default_rng(0), slope)


def tone(seconds, hertz=1000):
    return 0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * RATE)) / RATE)


def rumble(seconds):
    spectrum = np.fft.rfft(hiss(seconds, 0))
    return np.fft.irfft(spectrum * (np.arange(len(spectrum)) < 300 * seconds))


def bang():
    return hiss(1, -8) * np.exp(-np.arange(RATE) / 800)


def scene(seconds, *sounds, floor_db=-65):
    audio = hiss(seconds, floor_db, 1)
    for start, samples in sounds:
        audio[round(start * RATE) :][: len(samples)] += samples[: len(audio) - round(start * RATE)]
    return audio


def states(audio, *scored, live=False):
    """What comes of a detector that gives each (label, start, end, score), and nothing else."""
    audible = audible_frames(audio[: len(audio) // 1280 * 1280].reshape(-1, 1280))
    scores = np.zeros((len(audible), len(CLASSES)), np.float32)
    for label, start, end, score in scored:
        scores[round(start / HOP) : round(end / HOP), [s.label for s in CLASSES].index(label)] = score
    size = 12 if live else 113

    def detect():
        for first in range(0, len(scores), size):
            own = slice(first, min(first + size, len(scores)))
            block = AudioBlock(audio[None, first * 1280 : (first + size) * 1280])
            yield Frames(own.start * HOP, own.stop * HOP, HOP, scores[own], audible[own], audio=(block,))

    return UnexplainedStretches(RATE, CLASSES, 0.5, 0.0, live).fill(segment(detect(), CLASSES))


def heard(audio, *scored, live=False):
    events = sorted((e for s in states(audio, *scored, live=live) for e in s.closed), key=lambda e: e.start)
    return [(e.description or e.label, round(e.start), round(e.end)) for e in events]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    ("sound", "words", "end"),
    [
        (np.tile(bang(), 3), "three loud, sharp bangs", 6),
        (bang(), "a loud, sharp bang", 4),
        (rumble(5), "a loud, low, steady noise", 9),
        (hiss(45, -28), "a high, steady noise", 49),
        (tone(5), "a loud, steady tone", 9),
        (tone(5, 100) / 4, "a low, steady hum", 9),
        (np.tile(np.pad(tone(0.3, 3000), (0, 11200)), 2), "two loud, high, short tones", 5),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sound_with_no_class_is_told_by_what_is_measured(sound, words, end, live):
    assert heard(scene(end + 4, (4, sound)), live=live) == [(words, 4, end)]


@pytest.mark.parametrize("live", [False, True])
def test_a_steady_tone_is_one_event(live):
    audio, edges = scene(24, (2, tone(20))), [("beep", 2, 2.6, 0.9), ("beep", 21.5, 22.1, 0.9)]
    assert heard(audio, *edges, live=live) == [("a loud, steady tone", 2, 22)]
    assert heard(audio, ("my kettle", 2, 22, 0.6), live=live) == [("my kettle", 2, 22)]
    assert heard(scene(6, (2, tone(0.6))), edges[0], live=live) == [("beep", 2, 3)]


def test_the_built_in_detector_hears_a_tone_as_one_event():
    timeline = earwitness.describe(tone(10), sample_rate=RATE)
    assert [(event.start, event.end) for event in timeline.events] == [pytest.approx((0, 10), abs=0.2)]
    assert len(timeline.captions) == 1


def test_kinds_that_are_unsure_alone_name_their_broader_class():
    audio = scene(8, (2, hiss(3, -15)))
    assert heard(audio, ("dog", 2, 5, 0.24), ("cat", 2, 5, 0.24)) == [("animal", 2, 5)]
    assert heard(audio, ("dog", 2, 5, 0.1)) == [("a loud, high, steady noise", 2, 5)]


@pytest.mark.parametrize("live", [False, True])
def test_a_rooms_own_noise_is_an_event_only_where_there_is_no_other(live):
    assert heard(hiss(40, -46, 1), live=live) == [("a faint, steady noise", 0, 40)]
    barks = scene(40, (20, hiss(1, -20)), floor_db=-46)
    assert heard(barks, ("dog", 20, 21, 0.9), live=live) == [("dog", 20, 21)]
    assert heard(hiss(40, -55, 1), live=live) == []


def test_a_loud_noise_goes_on_under_a_bark():
    assert heard(hiss(40, -25, 1), ("dog", 20, 21, 0.9)) == [("a steady noise", 0, 40), ("dog", 20, 21)]


@pytest.mark.parametrize("live", [False, True])
def test_rain_does_not_account_for_a_bang(live):
    audio = scene(30, (20, bang()), floor_db=-38)
    assert heard(audio, ("rain", 0, 30, 0.9), live=live) == [("rain", 0, 30), ("a loud, sharp bang", 20, 20)]


def test_a_sound_that_the_detector_loses_for_a_while_is_not_another():
    assert heard(scene(12, (2, hiss(8, -20))), ("dog", 2, 6, 0.9)) == [("dog", 2, 6)]


def test_a_live_listener_hears_of_a_bang_within_four_seconds():
    [now] = [state.now for state in states(scene(30, (4, bang())), live=True) if state.closed]
    assert now < 8.5


SOUNDS = st.tuples(st.integers(0, 39), st.sampled_from([bang(), tone(4), hiss(12, -25), hiss(2, -45)]))
SCORES = st.builds(
    lambda label, start, seconds: (label, start, start + seconds, 0.95),
    *(st.sampled_from(["dog", "beep"]), st.integers(0, 39), st.sampled_from([0.5, 4, 15])),
)


@settings(max_examples=25)
@given(st.lists(SOUNDS, min_size=1, max_size=5), st.lists(SCORES, max_size=4), st.booleans())
def test_what_is_open_closes_once_and_no_sound_is_silence(sounds, scored, live):
    found = list(states(scene(40, *sounds), *scored, live=live))
    closed = [event for state in found for event in state.closed]
    assert closed and len(set(closed)) == len(closed)
    assert {event.key for state in found for event in state.open} <= {event.key for event in closed}
    assert all(0 <= event.start < event.end <= 40 for event in closed)
    assert all(one.now <= other.now for one, other in pairwise(found))
    unnamed = sorted((event for event in closed if event.label == UNIDENTIFIED), key=lambda e: e.start)
    assert all(one.end <= other.start for one, other in pairwise(unnamed))
