"""Files with something wrong: times must be the player's, and what is lost must be said."""

import os
import socket
import struct
import subprocess
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from earwitness import EarwitnessError
from earwitness.audio.decode import load, open_recording
from tests.audio.test_decode import assert_beeps, read
from tests.recordings import BEEPS, beeps, encode, heard_spans

SPANS = np.array(BEEPS)


def hiss(rate, seconds=6):
    """Keeps a variable bit rate up between the beeps, as the noise of a real room does."""
    return np.random.default_rng(0).normal(0, 0.01, round(seconds * rate))


def wav_bytes(tmp_path, subtype="PCM_16", stated=None, channels=1):
    soundfile.write(tmp_path / "whole.wav", np.outer(beeps(16000), [1] * channels), 16000, subtype)
    data = bytearray((tmp_path / "whole.wav").read_bytes())
    if stated is not None:
        struct.pack_into("<I", data, 4, min(stated + 36, 0xFFFFFFFF))
        struct.pack_into("<I", data, data.index(b"data") + 4, stated)
    return bytes(data)


def saved(path, data):
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "aac"), ("a.mkv", "flac"), ("a.ts", "mp2")])
def test_audio_that_starts_late_in_a_video(tmp_path, name, codec):
    path = encode(tmp_path / name, codec, [(4, beeps(48000))], 48000, video_seconds=10)
    assert_beeps(path, SPANS + 4, 10)
    np.testing.assert_allclose(heard_spans(load(path, start=2, end=6)), [(3, 3.5)], atol=0.03)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mka", "pcm_s16le"), ("a.ts", "aac"), ("a.webm", "libopus"), ("a.m4a", "aac")]
)
def test_a_gap_in_the_timestamps_is_silence(tmp_path, name, codec):
    samples, recording = read(encode(tmp_path / name, codec, [(0, beeps(48000)), (21, beeps(48000))], 48000))
    np.testing.assert_allclose(heard_spans(samples), [*SPANS, *SPANS + 21], atol=0.05)
    assert recording.warnings == ["Audio is damaged or missing at 6.0 s; the gap is taken as silence."]


def test_a_gap_near_the_end_of_a_stream_that_comes_in_bursts(tmp_path):
    samples = (beeps(8000) * 32767).astype("<i2").reshape(-1, 800)
    with av.open(str(path := tmp_path / "a.mka"), "w") as file:
        stream = file.add_stream("pcm_s16le", 8000, layout="mono")
        for number, own in enumerate(samples):
            stamp_ms = 2500 if 20 <= number < 25 else 100 * number + 30_000 * (number >= 30)
            packet = av.Packet(own.tobytes())
            packet.stream, packet.time_base = stream, Fraction(1, 1000)
            packet.pts = packet.dts = stamp_ms
            file.mux(packet)
    np.testing.assert_allclose(heard_spans(load(path)), SPANS + 30 * (SPANS >= 3), atol=0.03)


@pytest.mark.parametrize(
    ("container", "codec", "second_stamp"),
    [
        ("mpegts", "aac", 6),
        ("mpegts", "mp2", 0),
        ("adts", "aac", 0),
        ("mp3", "mp3", 0),
        ("ogg", "libopus", 0),
    ],
)
def test_a_change_of_rate_and_channels_half_way(tmp_path, container, codec, second_stamp):
    first = encode(tmp_path / "1", codec, [(0, beeps(48000))], 48000, container=container)
    stereo = [(second_stamp, np.stack([beeps(24000)] * 2))]
    second = encode(tmp_path / "2", codec, stereo, 24000, container=container, layout="stereo")
    samples, _ = read(saved(tmp_path / "joined", first.read_bytes() + second.read_bytes()))
    np.testing.assert_allclose(heard_spans(samples), [*SPANS, *SPANS + 6], atol=0.15)


@pytest.mark.parametrize("format", ["WAV", "AIFF", "FLAC", "MP3"])
def test_a_file_that_is_cut_off(tmp_path, format):
    soundfile.write(tmp_path / "whole", beeps(16000) + hiss(16000), 16000, format=format)
    data = (tmp_path / "whole").read_bytes()
    samples, recording = read(saved(tmp_path / "cut", data[: len(data) * 4 // 5 | 1]))
    np.testing.assert_allclose(heard_spans(samples), BEEPS[:2], atol=0.03)
    assert 4.2 < recording.duration < 5
    assert "truncated" in recording.warnings[0]


@pytest.mark.parametrize("stated", [0, 32000])
def test_a_wav_whose_header_was_never_finished(tmp_path, stated):
    samples, recording = read(saved(tmp_path / "a.wav", wav_bytes(tmp_path, stated=stated)))
    np.testing.assert_allclose(heard_spans(samples), BEEPS, atol=0.03)
    assert "more audio than its header says" in recording.warnings[0]


def test_a_wav_saved_from_a_pipe_is_sound(tmp_path):
    assert_beeps(saved(tmp_path / "a.wav", wav_bytes(tmp_path, stated=0xFFFFFFFF)))


@pytest.mark.parametrize("name", [b"LIST", b"id3 ", b"_PMX", b"iXML"])
def test_chunks_after_the_samples_are_not_heard(tmp_path, name):
    chunk = name + struct.pack("<I", 40000) + np.random.default_rng(0).bytes(40000)
    assert_beeps(saved(tmp_path / "a.wav", wav_bytes(tmp_path) + chunk))


@pytest.mark.parametrize("junk", ["zeros", "random"])
@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "mp3"), ("a.flac", "flac"), ("a.m4a", "aac")])
def test_damage_in_the_middle_costs_only_itself(tmp_path, name, codec, junk):
    spans = [(1, 2), (17, 18)]
    path = encode(tmp_path / name, codec, [(0, beeps(32000, spans, 20) + hiss(32000, 20))], 32000)
    data = bytearray(path.read_bytes())
    size = len(data) // 8
    data[3 * size : 4 * size] = bytes(size) if junk == "zeros" else np.random.default_rng(1).bytes(size)
    samples, recording = read(saved(path, data))
    np.testing.assert_allclose(heard_spans(samples)[[0, -1]], spans, atol=0.3)
    assert len(recording.warnings) == 1
    assert "damaged or missing at 7." in recording.warnings[0]


def test_damage_that_cannot_be_located_is_still_reported(tmp_path):
    data = bytearray(encode(tmp_path / "a.aac", "aac", [(0, hiss(32000))], 32000).read_bytes())
    data[len(data) // 3 : len(data) // 2] = bytes(len(data) // 2 - len(data) // 3)
    assert "About 1.0 s are damaged" in read(saved(tmp_path / "a.aac", data))[1].warnings[0]


def test_tags_between_joined_mp3s_are_not_damage(tmp_path):
    data = encode(tmp_path / "a.mp3", "mp3", [(0, beeps(32000))], 32000).read_bytes()
    cover = b"ID3\x03\0\0\0\x02\0\0" + bytes(2 << 14)
    samples, recording = read(saved(tmp_path / "b.mp3", data + cover + data + b"TAG" + bytes(125)))
    np.testing.assert_allclose(heard_spans(samples), [*SPANS, *SPANS + 6], atol=0.15)
    assert recording.warnings == []


def test_nan_and_infinity_do_not_poison_the_rest(tmp_path):
    stereo = np.stack([beeps(44100)] * 2, axis=1)
    stereo[[0, 100, 20000, 90000], [0, 1, 0, 1]] = np.nan, np.inf, -np.inf, 1e38
    soundfile.write(tmp_path / "a.wav", stereo, 44100, "FLOAT")
    samples, recording = read(tmp_path / "a.wav")
    np.testing.assert_allclose(samples, beeps(16000), atol=0.02)
    assert recording.warnings == ["Some samples are NaN or infinite; they are taken as silence."]


@pytest.fixture(scope="module")
def sound_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    codecs = {"wav": "pcm_s16le", "flac": "flac", "mp3": "mp3", "m4a": "aac", "ts": "aac", "mka": "libopus"}
    parts = [(0, beeps(8000, [(0.2, 0.6)], 2))]
    return [encode(folder / f"a.{ending}", codec, parts, 8000) for ending, codec in codecs.items()]


@given(st.data())
def test_any_corruption_gives_finite_samples_or_one_line(sound_files, draws):
    path = draws.draw(st.sampled_from(sound_files))
    data = bytearray(path.read_bytes())
    at, junk = draws.draw(st.integers(0, 80) | st.integers(0, len(data))), draws.draw(st.binary(min_size=1))
    data[at : at + len(junk)] = junk
    broken = saved(path.with_stem("broken"), data)
    try:
        assert np.isfinite(load(broken, end=60)).all()
    except EarwitnessError as error:
        assert str(error).startswith(f"{broken}: ")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.mkdir(), "directory"),
        (lambda path: path.write_text("Dear diary,\n" * 500), "not audio"),
        (lambda path: path.write_bytes(np.random.default_rng(0).bytes(200_000)), "not audio|none of its"),
        (lambda path: encode(path, None, [], 0, container="mp4", video_seconds=1), "no audio track"),
        (lambda path: soundfile.write(path, np.zeros(99), 1, format="WAV"), "sample rate of 1 Hz"),
    ],
)
def test_what_is_not_a_recording_is_named_with_its_cause(tmp_path, make, cause):
    make(tmp_path / "a.mp3")
    with pytest.raises(EarwitnessError, match=rf"a\.mp3: .*({cause})"):
        load(tmp_path / "a.mp3")


@pytest.mark.parametrize("target", ["file", "url"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.mp3", "ffconcat version 1.0\nfile {}\n"),
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\n{}\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_opens_nothing(tmp_path, name, text, target):
    encode(tmp_path / "other.ts", "aac", [(0, beeps(16000))], 16000)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"
        (tmp_path / name).write_text(text.format(url if target == "url" else "other.ts"))
        for source in (tmp_path / name, url):
            with pytest.raises(EarwitnessError):
                load(source)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("stated", [0, 0x80000000, 0xFFFFFFFF, None])
@pytest.mark.parametrize(("subtype", "channels"), [("PCM_U8", 1), ("PCM_24", 2), ("FLOAT", 1)])
def test_a_piped_wav_is_heard_as_it_arrives(tmp_path, stated, subtype, channels):
    data = wav_bytes(tmp_path, subtype, stated, channels)
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as pipe, os.fdopen(writing, "wb", buffering=0) as recorder:
        recorder.write(data[: len(data) // 12])
        with open_recording(pipe, live=True) as recording:
            blocks = recording.blocks()
            first = next(blocks)  # would never return, were more than that half second needed
            recorder.write(data[len(data) // 12 :])
            with suppress(BrokenPipeError):
                recorder.write(b"LIST" + bytes(4000) if stated is None else b"")
            recorder.close()
            samples = np.concatenate([first, *blocks])
    np.testing.assert_allclose(samples, load(tmp_path / "whole.wav"), atol=0.001)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp3", "mp3", {}),
        ("a.flac", "flac", {}),
        ("a.ogg", "libopus", {}),
        ("a.wav", "pcm_mulaw", {}),
        ("a.m4a", "aac", {}),
        ("a.m4a", "aac", {"movflags": "faststart"}),
    ],
)
def test_other_formats_through_a_pipe(tmp_path, name, codec, options):
    path = encode(tmp_path / name, codec, [(0, beeps(48000))], 48000, options=options)
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        assert_beeps(cat.stdout, live=True)
