"""A page of an excerpt gets shared, so it holds nothing else of the recording."""

import base64
import io
import json
import re

import av
import numpy as np
import pytest
import soundfile

import earwitness
from earwitness.audio.decode import load
from earwitness.export import render
from earwitness.web import sound
from earwitness.web.pages import render_index

RATE = 16000


@pytest.fixture
def tones(tmp_path):
    """Six seconds. The left channel has a new pitch every two; the right stays at 3 kHz."""
    seconds = np.arange(6 * RATE) / RATE
    hertz = np.stack([500 * (1 + seconds // 2), np.full_like(seconds, 3000)], axis=1)
    soundfile.write(tmp_path / "tones.wav", 0.3 * np.sin(2 * np.pi * hertz * seconds[:, None]), RATE)
    return tmp_path / "tones.wav"


def embedded(page, kind):
    return io.BytesIO(base64.b64decode(re.search(f'data:{kind};base64,([^"]*)', page)[1]))


def pitches(samples):
    power = np.abs(np.fft.rfft(samples)) ** 2
    nearest = np.rint(np.fft.rfftfreq(len(samples), 1 / RATE) / 500).astype(int)
    return set(500 * np.flatnonzero(np.bincount(nearest, power) > 1e-3 * power.sum()))


@pytest.mark.parametrize("longest_seconds", [600, 1])
@pytest.mark.parametrize(
    ("asked", "seconds", "heard"),
    [
        ({"start": 2, "end": 4}, 2, {1000, 3000}),
        ({"end": 2}, 2, {500, 3000}),
        ({"start": 4, "channel": 1}, 2, {1500}),
        ({"channel": 2}, 6, {3000}),
    ],
)
def test_a_page_holds_only_what_was_asked_for(tones, monkeypatch, asked, seconds, heard, longest_seconds):
    monkeypatch.setattr(sound, "LONGEST_EMBEDDED_SECONDS", longest_seconds)
    saved = tones.with_suffix(".json")
    saved.write_text(render(earwitness.describe(tones, **asked), "json"))
    page = render(earwitness.describe(saved), "html", audio=tones)
    samples = load(embedded(page, "audio/mpeg"))
    assert (len(samples) / RATE, pitches(samples)) == (pytest.approx(seconds, abs=0.1), heard)
    with av.open(embedded(page, "image/jpeg")) as picture:
        red = next(picture.decode()).to_ndarray(format="rgb24")[..., 0]
    assert red.shape[1] * 0.008 == pytest.approx(seconds, abs=0.1)
    bright_rows = np.median(red, axis=1) > 200
    assert np.diff(bright_rows.astype(int)).clip(0).sum() == len(heard)


def test_a_saved_excerpt_stays_one_under_other_settings(tones):
    saved = tones.with_suffix(".json")
    saved.write_text(render(earwitness.describe(tones, start=4, channel=1), "json"))
    page = render(earwitness.describe(saved, ignore="dog"), "html", audio=tones)
    assert pitches(load(embedded(page, "audio/mpeg"))) == {1500}


def test_an_excerpt_too_long_to_embed_does_not_link_to_the_rest(tones, monkeypatch):
    monkeypatch.setattr(sound, "LONGEST_EMBEDDED_SECONDS", 1)
    monkeypatch.setattr(sound, "LONGEST_EMBEDDED_WITHOUT_COPY_SECONDS", 1)
    monkeypatch.chdir(tones.parent)
    pages = [render(earwitness.describe(tones, end=end), "html", audio=tones) for end in (4, None)]
    assert [bool(re.search("<audio[^>]* src=", page)) for page in pages] == [False, True]


def test_the_length_told_is_that_of_the_stretch(example, tmp_path):
    (tmp_path / "events.csv").write_text("start,end,label\n1,2,dog\n15,21,drum\n")
    for source in ({"source": example}, {"events": tmp_path / "events.csv"}):
        timeline = earwitness.describe(**source, start=14, end=18)
        assert (timeline.start, timeline.duration) == (14, 18)
        assert all("0:04.0 from 0:14.0" in render(timeline, format) for format in ("text", "html"))
        index = render_index([(example.relative_to(example.parent), timeline)], "out")
        assert "0:04 ·" in index and "0:18" not in index


def test_a_start_past_the_end_gives_an_empty_page(tones):
    timeline = earwitness.describe(tones, start=60)
    assert timeline.analysed_seconds == 0
    assert "data:audio" not in render(timeline, "html", audio=tones)


def test_a_timeline_saved_without_start_and_channels_opens(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"format_version": 1, "source": "a.wav", "duration": 9}))
    timeline = earwitness.describe(tmp_path / "a.json")
    assert (timeline.start, timeline.channels, timeline.analysed_seconds) == (0, [], 9)
