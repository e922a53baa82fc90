"""Channels heard apart, and each event's level."""

import io
import json

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from earwitness.audio.decode import load, open_recording, source_of
from earwitness.audio.mixing import noise
from earwitness.audio.pieces import AudioBlock, Samples
from earwitness.detection.channels import detect_channels
from earwitness.pipeline import Pipeline
from earwitness.settings import Settings
from tests.commands import describe
from tests.recordings import encode

RATE = 16000


@pytest.fixture(scope="module")
def pipeline():
    return Pipeline(Settings(), threads=1)


@pytest.fixture(scope="module")
def sounds(example):
    """Five seconds each of a crow, a guitar and drums."""
    scene = load(example)
    return [scene[start * RATE : (start + 5) * RATE] for start in (0, 7, 15)]


@pytest.fixture(scope="module")
def take(sounds):
    """Drums, a crow 20 dB down, the guitar, and the drums again from further off."""
    crow, guitar, drums = sounds
    far = np.roll(drums, 80) / 3 + noise(len(drums), -60, np.random.default_rng(0))
    return np.stack([far, crow / 10, guitar, drums])


def heard(timeline):
    return [(event.label, event.channels) for event in timeline.events]


def test_a_quiet_sound_on_its_own_channel_is_found_as_it_is_alone(pipeline, take):
    alone, together = (pipeline.describe(Samples(audio, RATE)).events for audio in (take[1], take))
    crows = [event for event in together if event.channels == [2]]
    assert "crow" in {event.label for event in alone}
    assert [(e.label, e.start, e.end, e.level_dbfs) for e in crows] == [
        (e.label, e.start, e.end, e.level_dbfs) for e in alone
    ]


@pytest.mark.parametrize("live", [False, True])
def test_a_sound_on_two_channels_is_one_event_with_the_nearer_first(pipeline, take, live):
    soundfile.write(wav := io.BytesIO(), take.T, RATE, format="WAV")
    events = heard(pipeline.describe(wav, live=live))
    assert [channels for label, channels in events if label == "drum"] == [[4, 1]]
    assert ("crow", [2]) in events


@pytest.mark.parametrize(
    ("choice", "asked", "held"), [("2,4", [2, 4], {2, 4}), ("2", [2], set()), ("Mix", [], set())]
)
def test_channel_chooses_what_is_heard(tmp_path, take, choice, asked, held):
    soundfile.write(path := tmp_path / "take.wav", take.T, RATE)
    timeline = json.loads(describe(path, "--channel", choice, "-f", "json").stdout)
    assert timeline["channels"] == asked
    assert {channel for event in timeline["events"] for channel in event["channels"]} == held
    assert not asked or "guitar" not in {event["label"] for event in timeline["events"]}


@pytest.mark.parametrize(("choice", "status"), [("0", 2), ("left", 2), ("1,each", 2), ("", 2), ("1,5", 1)])
def test_a_channel_that_cannot_be_is_one_line(tmp_path, take, choice, status):
    soundfile.write(path := tmp_path / "take.wav", take.T, RATE)
    result = describe(path, "--channel", choice)
    assert (result.returncode, result.stderr.count("\n")) == (status, 1)


def test_stereo_is_mixed_unless_each_is_asked_for(pipeline, take):
    stereo = Samples(take[2:], RATE)
    assert not any(event.channels for event in pipeline.describe(stereo).events)
    assert ("drum", [2]) in heard(Pipeline(Settings(channel="each")).describe(stereo))


@pytest.mark.parametrize(("effects", "apart"), [("silence", False), ("bass", False), ("microphone", True)])
def test_surround_is_mixed_unless_its_lfe_channel_is_a_microphone(tmp_path, sounds, effects, apart):
    crow, guitar, drums = sounds
    bass = 0.3 * np.sin(np.arange(len(crow)) * 2 * np.pi * 60 / RATE)
    lfe = {"silence": 0 * crow, "bass": bass, "microphone": crow}[effects]
    channels = np.stack([guitar, guitar[::-1], drums, lfe, drums[::-1], crow[::-1]])
    with open_recording(
        encode(tmp_path / "a.flac", "flac", [(0, channels)], RATE, layout="5.1")
    ) as recording:
        assert {len(block.samples) for block in recording.audio_blocks(None)} == {6 if apart else 1}


def test_silent_channels_and_copies_never_reach_the_detector(pipeline, sounds, monkeypatch):
    streams, detect = [], pipeline.detector.detect
    monkeypatch.setattr(pipeline.detector, "detect", lambda *a, **k: streams.append(1) or detect(*a, **k))
    copies = (np.outer([1, 0, 0.5, 0, -0.25, 0], sounds[2]) * 32767).round().astype(np.int16)
    assert ("drum", [1, 3, 5]) in heard(pipeline.describe(Samples(copies, RATE)))
    assert len(streams) == 1


@given(st.sampled_from([8000, 22050, 44100, 48000]), st.floats(0, 7), st.booleans())
def test_a_channel_that_begins_late_keeps_its_time(rate, onset, live):
    take = np.zeros((3, 8 * rate), np.float32)
    take[2, round(onset * rate) :][: rate // 2] = np.sin(np.arange(rate // 2) * 2 * np.pi * 200 / rate) / 2
    with open_recording(Samples(take, rate), live=live) as recording:
        late = np.concatenate([block.samples[2] for block in recording.audio_blocks(per_channel=True)])
    assert len(late) == 8 * RATE
    assert np.abs(late - load(Samples(take[2], rate))).max() < 0.05


def test_a_channel_that_begins_late_is_scored_as_it_is_alone(pipeline, sounds):
    late = np.concatenate([np.zeros(21 * RATE, np.float32), sounds[0]])
    blocks = np.array_split(np.stack([0 * late, late]), 9, axis=1)
    last = list(detect_channels(pipeline.detector, map(AudioBlock, blocks)))[-1]
    assert np.array_equal(last.scores, list(pipeline.detector.detect([late]))[-1].scores)


def test_the_level_is_the_rms_of_the_file_over_the_event(pipeline, example):
    audio = load(example, 44100)
    audio = np.concatenate(
        [audio, np.tile(audio[15 * 44100 : 20 * 44100], 16) * np.geomspace(1, 0.2, 80 * 44100)]
    )
    events = pipeline.describe(Samples(np.stack([audio + 0.1, audio / 2]), 44100)).events
    assert max(event.seconds for event in events) > 70
    for event in events:
        rms = audio[round(event.start * 44100) : round(event.end * 44100)].std()
        assert event.level_dbfs == pytest.approx(20 * np.log10(rms), abs=0.2)


def test_models_that_listen_again_hear_only_the_chosen_channels(take, tmp_path, monkeypatch):
    soundfile.write(path := tmp_path / "take.wav", take.T, RATE, "FLOAT")
    pipeline, given = Pipeline(Settings(channel=2)), []
    build = pipeline._hierarchy.build
    monkeypatch.setattr(pipeline._hierarchy, "build", lambda *a, **k: given.append(a[2]) or build(*a, **k))
    timeline = pipeline.describe(path)
    for source in (given[0], source_of(timeline, path)):
        assert np.allclose(load(source), load(Samples(take[1], RATE)), atol=1e-5)
