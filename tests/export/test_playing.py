"""What plays is what is shown. These tests listen to the browser's output."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest
import soundfile

from earwitness.timeline import Caption, Event, Part, Timeline
from earwitness.web import pages as html
from earwitness.web import sound
from tests.export.browser import RATE, heard, ladder, point

SECONDS = 130


def beep(start, seconds=1, **fields):
    return Event(label="beep", start=start, end=start + seconds, **fields)


def only(*rungs):
    return {rung: pytest.approx(1, abs=0.2) for rung in rungs}


@pytest.fixture
def long_page(tmp_path, monkeypatch):
    """Writes a page as that of a long recording is written."""
    monkeypatch.setattr(sound, "LONGEST_EMBEDDED_SECONDS", 1)

    def written(audio, *events, **fields):
        timeline = Timeline(**{"source": audio.name, "duration": SECONDS, "events": events} | fields)
        path = tmp_path / "a #1.html"
        text = html.render(timeline, audio, path, copy=tmp_path / "a #1.html.mp3")
        path.write_text(text, encoding="utf-8")
        return path

    return written


def encoded(path, codec, **options):
    """Hiss in the first half makes a variable bitrate vary."""
    samples = ladder(SECONDS)
    samples[: 60 * RATE] += np.random.default_rng(0).normal(0, 0.1, 60 * RATE)
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, rate=RATE, layout="mono", options=options)
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), format="fltp", layout="mono")
        frame.sample_rate = RATE
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.mark.parametrize(
    ("name", "codec", "is_copied"),
    [
        ("a.mp3", "mp3", True),
        ("a.aiff", "pcm_s16be", True),
        ("a.m4a", "alac", True),
        ("a.flac", "flac", False),
    ],
)
def test_an_event_of_a_long_recording_plays_its_own_second(page, long_page, tmp_path, name, codec, is_copied):
    variable = {"flags": "+qscale", "global_quality": "236"} if codec == "mp3" else {}
    path = long_page(encoded(tmp_path / name, codec, **variable), beep(97))
    assert (tmp_path / "a #1.html.mp3").exists() == is_copied
    page.goto(path.as_uri())
    assert heard(page, lambda: page.keyboard.press(".")) == only(97)


@pytest.mark.parametrize(("name", "codec"), [("a.wav", "pcm_s16le"), ("a.aiff", "pcm_s16be")])
def test_a_plain_web_server_will_do(page, long_page, tmp_path, name, codec):
    long_page(encoded(tmp_path / name, codec), beep(120))
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            page.goto(f"http://127.0.0.1:{server.server_port}/a%20%231.html")
            assert heard(page, lambda: page.keyboard.press(".")) == only(120)
        finally:
            server.shutdown()


def test_a_copy_holds_only_the_stretch_and_channel_asked_for(long_page, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.stack([ladder(20), ladder(120)[-20 * RATE :]], axis=1), RATE)
    long_page(tmp_path / "a.wav", beep(11, channels=[1]), start=10, duration=12, channels=[2])
    samples, _ = soundfile.read(tmp_path / "a #1.html.mp3")
    power = np.abs(np.fft.rfft(samples)) ** 2
    wanted = abs(np.fft.rfftfreq(len(samples), 1 / RATE) - (400 + 20 * 110.5)) < 19
    assert len(samples) / RATE == pytest.approx(2, abs=0.1) and power[wanted].sum() > 0.98 * power.sum()


def test_an_event_plays_from_its_best_channel(page, visit, tmp_path):
    soundfile.write(tmp_path / "a.wav", ladder(60).reshape(3, -1).T, RATE)
    events = [beep(1, channels=[3, 1]), beep(9, channels=[2]), beep(19, channels=[3])]
    visit(Timeline(source="a.wav", duration=20, events=events), tmp_path / "a.wav")
    assert [heard(page, lambda: page.keyboard.press(".")) for _ in events] == [only(41), only(29), only(59)]


def test_a_joined_recording_plays_the_right_file(page, visit, tmp_path):
    for name, samples in zip("ab", ladder(20).reshape(2, -1), strict=True):
        soundfile.write(tmp_path / f"{name}.wav", samples, RATE)
    parts = [Part(source="a.wav", start=0, end=10), Part(source="b.wav", start=15, end=25)]
    visit(Timeline(source="a.wav", duration=25, parts=parts, events=[beep(18)]), tmp_path / "a.wav")
    assert heard(page, lambda: page.keyboard.press(".")) == only(13)
    assert page.inner_text("#status").endswith("b.wav at 0:03.0")


def test_a_sentence_plays_every_sound_that_it_names(page, long_page, tmp_path):
    caption = Caption(start=71, end=72, text="A beep, then another.", tag=2, events=[0, 1])
    path = long_page(encoded(tmp_path / "a.wav", "pcm_s16le"), beep(70), beep(71), captions=[caption])
    page.goto(path.as_uri())
    assert heard(page, page.get_by_role("button", name=caption.text).click) == only(70, 71)


def test_a_double_click_plays_a_short_event_and_stops(page, long_page, tmp_path):
    page.goto(long_page(encoded(tmp_path / "a.wav", "pcm_s16le"), beep(100)).as_uri())
    place = point(page, "lanes", 100.5 / SECONDS, 0.5)
    assert list(heard(page, lambda: page.mouse.dblclick(*place))) == [100]


def test_a_file_that_would_play_the_wrong_place_is_not_played(page, visit, yard, tmp_path):
    visit(yard)
    soundfile.write(tmp_path / "short.wav", ladder(5), RATE)
    soundfile.write(tmp_path / "yard.mp3", ladder(20), RATE)
    for name, cause in {"yard.mp3": "cannot seek exactly", "short.wav": "another length"}.items():
        page.get_by_label("Choose the recording").set_input_files(tmp_path / name)
        page.get_by_text(cause).wait_for()
