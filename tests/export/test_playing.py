"""What plays is what is shown. These tests listen to the browser's output."""

import io
import re
import threading
from base64 import b64decode
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest
import soundfile

from earwitness.timeline import Caption, Event, Filter, Part, Timeline
from earwitness.web import pages as html
from earwitness.web import sound
from tests.export.browser import RATE, heard, ladder

SECONDS, BLIP_SECOND = 130, 127.5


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
    """A ladder with a blip of 40 ms near its end. Hiss in the first half makes a variable bitrate vary."""
    samples = ladder(SECONDS)
    samples[int(BLIP_SECOND * RATE) :][:640] = 0.9 * np.sin(2 * np.pi * 6000 / RATE * np.arange(640))
    samples[: 60 * RATE] += np.random.default_rng(0).normal(0, 0.1, 60 * RATE)
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, rate=RATE, layout="mono", options=options)
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), format="fltp", layout="mono")
        frame.sample_rate = RATE
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def test_events_of_a_long_recording_play_their_own_sound_however_brief(page, long_page, tmp_path):
    audio = encoded(tmp_path / "a.mp3", "mp3", flags="+qscale", global_quality="236")
    page.goto(long_page(audio, beep(97), beep(BLIP_SECOND, 0.04)).as_uri())
    assert heard(page, lambda: page.keyboard.press(".")) == only(97)
    assert heard(page, lambda: page.keyboard.press("."), shortest=0).get("blip", 0) >= 0.03


@pytest.mark.parametrize(("name", "is_copied"), [("a.mp3", True), ("a.aiff", True), ("a.flac", False)])
def test_only_a_file_in_which_browsers_seek_exactly_is_linked(long_page, tmp_path, name, is_copied):
    soundfile.write(tmp_path / name, ladder(3), RATE)
    page = long_page(tmp_path / name, duration=3).read_text(encoding="utf-8")
    assert (tmp_path / "a #1.html.mp3").exists() == is_copied == (f'src="./{name}"' not in page)


def test_a_page_on_standard_output_names_no_folder_of_the_user(tmp_path, monkeypatch):
    monkeypatch.setattr(sound, "LONGEST_EMBEDDED_SECONDS", 1)
    soundfile.write(audio := tmp_path / "a.wav", ladder(3), RATE)
    for folder, address in ((tmp_path, "./a.wav"), (tmp_path.anchor, "data:audio")):
        monkeypatch.chdir(folder)
        page = html.render(Timeline(source="a.wav", duration=3), audio)
        assert f'src="{address}' in page and tmp_path.name not in page


def test_a_filtered_page_is_silent_and_dark_outside_its_events(long_page, tmp_path):
    soundfile.write(tmp_path / "a.wav", ladder(6), RATE)
    page = long_page(tmp_path / "a.wav", beep(2), duration=6, filter=Filter(only=["beep"])).read_text("utf-8")
    levels = soundfile.read(tmp_path / "a #1.html.mp3")[0][: 6 * RATE].reshape(60, -1).std(axis=1)
    with av.open(io.BytesIO(b64decode(re.search('image/jpeg;base64,([^"]+)', page)[1]))) as picture:
        red = next(picture.decode()).to_ndarray(format="rgb24")[..., 0].max(axis=0)
    for shown in (np.flatnonzero(levels > 0.001) / 10, np.flatnonzero(red > 60) * 0.008):
        assert (shown.min(), shown.max()) == pytest.approx((2, 3), abs=0.11)


def test_a_plain_web_server_will_do(page, long_page, tmp_path):
    long_page(encoded(tmp_path / "a.wav", "pcm_s16le"), beep(120))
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
    events = [beep(9, channels=[2]), beep(19, channels=[3, 1])]
    visit(Timeline(source="a.wav", duration=20, events=events), tmp_path / "a.wav")
    assert [heard(page, lambda: page.keyboard.press(".")) for _ in events] == [only(29), only(59)]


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


def test_a_file_that_would_play_the_wrong_place_is_not_played(page, visit, yard, tmp_path):
    visit(yard)
    soundfile.write(tmp_path / "short.wav", ladder(5), RATE)
    soundfile.write(tmp_path / "yard.mp3", ladder(20), RATE)
    for name, cause in {"yard.mp3": "cannot seek exactly", "short.wav": "another length"}.items():
        page.get_by_label("Choose the recording").set_input_files(tmp_path / name)
        page.get_by_text(cause).wait_for()
