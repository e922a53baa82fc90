"""Files as recorders leave them: unfinished, joined, thinned out, without a header, or at a low gain."""

import io
import os
import struct
import subprocess
from contextlib import contextmanager

import av
import numpy as np
import pytest
import soundfile

import earwitness
from earwitness.audio.decode import load
from earwitness.audio.pieces import Samples
from earwitness.loading import load_detector
from tests.audio.test_decode import assert_beeps, read
from tests.audio.test_media import SPANS, hiss, saved, wav_bytes
from tests.recordings import BEEPS, beeps, encode, heard_spans

FROM_FILE_AND_PIPE = pytest.mark.parametrize("piped", [False, True])


@contextmanager
def opened(path, piped):
    if not piped:
        yield path
        return
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        yield cat.stdout


def written(samples, format, subtype="PCM_16", rate=16000):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format)
    return file.getvalue()


@FROM_FILE_AND_PIPE
@pytest.mark.parametrize("stated_seconds", [0, 2])
@pytest.mark.parametrize(
    ("format", "subtype"),
    [(format, "PCM_16") for format in ("WAV", "RF64", "W64", "AIFF", "CAF")] + [("WAV", "ULAW")],
)
def test_a_stale_length(tmp_path, format, subtype, stated_seconds, piped):
    sound, size = beeps(16000) + hiss(16000), 16000 * (1 if subtype == "ULAW" else 2)
    early, whole = written(sound[: stated_seconds * 16000], format, subtype), written(sound, format, subtype)
    header = early[: len(early) - stated_seconds * size]
    with opened(saved(tmp_path / "a", header + whole[-6 * size :]), piped) as source:
        samples, recording = read(source)
    np.testing.assert_array_equal(samples, load(io.BytesIO(whole)))
    if stated_seconds:
        assert ["more audio than its header says" in warning for warning in recording.warnings] == [True]
    np.testing.assert_allclose(heard_spans(load(tmp_path / "a", start=5)), [(0.6, 0.9)], atol=0.03)


@pytest.mark.parametrize(
    ("format", "options"), [("wav", {"rf64": "always"}), ("w64", {}), ("aiff", {}), ("caf", {})]
)
def test_a_file_that_was_written_to_a_pipe(tmp_path, format, options):
    class Unseekable:
        write = (kept := io.BytesIO()).write

    with av.open(Unseekable(), "w", format=format, container_options=options) as file:
        stream = file.add_stream("pcm_s16be" if format == "aiff" else "pcm_s16le", rate=16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(beeps(16000)[None], "flt", "mono")
        frame.sample_rate = 16000
        file.mux(stream.encode(frame) + stream.encode(None))
    path = saved(tmp_path / "a", Unseekable.kept.getvalue())
    for piped in (False, True):
        with opened(path, piped) as source:
            np.testing.assert_allclose(load(source), beeps(16000), atol=0.01)


JOINABLE = {
    **dict.fromkeys(["wav", "w64", "caf", "avi"], "pcm_s16le"),
    **dict.fromkeys(["ogg", "webm"], "libopus"),
    **{"aiff": "pcm_s16be", "flac": "flac", "m4a": "alac", "mka": "flac", "ts": "mp2", "asf": "mp2"},
}


@pytest.mark.parametrize("ending", JOINABLE)
def test_joined_files_from_any_start(tmp_path, ending):
    parts = [
        encode(tmp_path / f"a.{ending}", JOINABLE[ending], [(0, beeps(rate))], rate).read_bytes()
        for rate in (48000, 24000, 48000)
    ]
    path, spans = saved(tmp_path / "joined", b"".join(parts)), np.vstack([SPANS, SPANS + 6, SPANS + 12])
    for start in (0, 2.5, 8.5):
        samples, recording = read(path, start=start)
        np.testing.assert_allclose(heard_spans(samples) + start, spans[spans[:, 0] > start], atol=0.15)
        assert len(recording.warnings) == 1


@FROM_FILE_AND_PIPE
def test_joined_wavs_with_notes_between(tmp_path, piped):
    data = wav_bytes(tmp_path) + b"iXML\3\0\0\0<a>\0" + wav_bytes(tmp_path, "PCM_24", channels=2)
    with opened(saved(tmp_path / "a.wav", data), piped) as source:
        samples, recording = read(source)
    np.testing.assert_allclose(samples, np.tile(beeps(16000), 2), atol=0.01)
    assert recording.warnings == ["The file is several recordings joined end to end; they are heard as one."]


@pytest.mark.parametrize("burst", [8, 75])
def test_packets_that_are_stamped_in_bursts(tmp_path, burst):
    sound = beeps(8000, [(0, 9)], 7)
    stamps = [index // burst * burst * 0.04 + index % burst / 1000 for index in range(175)]
    packets = list(zip(stamps, sound.reshape(-1, 320), strict=True))
    samples, recording = read(encode(tmp_path / "a.mkv", "pcm_s16le", packets, 8000))
    np.testing.assert_allclose(samples, load(Samples(sound, 8000)), atol=1e-3)
    assert recording.warnings == []


def test_an_overlap_is_not_dropped_in_silence(tmp_path):
    parts = [encode(tmp_path / "a.ts", "mp2", [(at, beeps(48000))], 48000).read_bytes() for at in (1, 6.5)]
    samples, recording = read(saved(tmp_path / "a.ts", b"".join(parts)))
    np.testing.assert_allclose(heard_spans(samples), [*SPANS, *SPANS + 5.5], atol=0.05)
    assert recording.warnings == ["The timestamps go back at 6.0 s; the audio that overlaps is dropped."]


@pytest.mark.parametrize(("name", "subtype"), [("call.ul", "ULAW"), ("CALL.AL", "ALAW")])
def test_headerless_telephone_audio(tmp_path, name, subtype):
    samples, recording = read(saved(tmp_path / name, written(beeps(8000), "RAW", subtype, 8000)))
    np.testing.assert_allclose(heard_spans(samples), BEEPS, atol=0.03)
    assert "8 kHz" in recording.warnings[0]


@pytest.mark.parametrize("ending", ["sw", "uw", "sb", "ub"])
def test_bare_samples_of_unknown_rate_are_refused(tmp_path, ending):
    with pytest.raises(earwitness.EarwitnessError, match="no header to give their rate"):
        load(saved(tmp_path / f"a.{ending}", written(beeps(8000), "RAW")))


@FROM_FILE_AND_PIPE
def test_a_triggered_audiomoth_recording(tmp_path, piped):
    whole = written(beeps(16000), "WAV")
    data = whole
    for first, count in ((260, 80), (100, 77), (1, 55)):  # in blocks of 512 bytes, between the beeps
        marker = struct.pack("<32h", *(1 if count >> bit & 1 else -1 for bit in range(32))).ljust(512, b"\0")
        data = data[: first * 512] + marker + data[(first + count) * 512 :]
    path = saved(tmp_path / "renamed.wav", data[:40] + struct.pack("<I", len(data) - 44) + data[44:])
    with opened(path, piped) as source:
        samples, recording = read(source)
    np.testing.assert_array_equal(samples, load(io.BytesIO(whole)))
    assert ["triggered" in warning for warning in recording.warnings] == [True]
    np.testing.assert_allclose(heard_spans(load(path, start=5)), [(0.6, 0.9)], atol=0.03)


@FROM_FILE_AND_PIPE
@pytest.mark.parametrize("at", [36, None])
@pytest.mark.parametrize(("factor", "count"), [(b"10", 1), (b" 1", 0)])
def test_time_expansion_is_named(tmp_path, factor, count, at, piped):
    text, data = b"GUANO|Version: 1.0\nTE: " + factor + b"\n", wav_bytes(tmp_path)
    at = at or len(data)
    path = saved(tmp_path / "a.wav", data[:at] + b"guan" + struct.pack("<I", len(text)) + text + data[at:])
    with opened(path, piped) as source:
        assert ["slowed 10 times" in warning for warning in read(source)[1].warnings] == [True] * count


def test_a_pipe_that_claims_to_be_seekable_as_on_windows(tmp_path):
    class WindowsPipe(io.FileIO):
        def seekable(self):
            return True

    with opened(saved(tmp_path / "a.wav", wav_bytes(tmp_path)), True) as pipe:
        assert_beeps(WindowsPipe(os.dup(pipe.fileno())))


def sure(timeline):
    return [event for event in timeline.events if event.confidence > 0.5]


@pytest.fixture(scope="module")
def yard(example):
    samples = load(example)
    return samples, sure(earwitness.describe(samples, sample_rate=16000))


@pytest.mark.parametrize(
    ("gain_db", "wild"), [(-60, None), (-110, None), (0, 1e6), (0, -30), (-60, 1), (-60, np.nan)]
)
def test_neither_low_gain_nor_a_wild_sample_hides_a_sound(yard, gain_db, wild):
    samples, expected = yard[0] * 10 ** (gain_db / 20), yard[1]
    if wild:
        samples[40000] = wild
    timeline = earwitness.describe(samples, sample_rate=16000)
    assert [event.label for event in sure(timeline)] == ["crow", "crow", "music", "drum"]
    times = [[(event.start, event.end) for event in events] for events in (sure(timeline), expected)]
    np.testing.assert_allclose(*times, atol=0.25)
    assert len(timeline.warnings) == bool(wild)


def test_a_train_of_clicks_is_not_wild():
    assert read(Samples((np.arange(96000) % 8000 == 99) * 0.5, 16000))[1].warnings == []


def test_a_quiet_take_whose_floor_was_rounded_to_zero(yard):
    samples = np.rint(yard[0] * 10 ** (-50 / 20) * 32768).astype(np.int16)
    events = sure(earwitness.describe(samples, sample_rate=16000))
    for event, expected in zip(events, yard[1], strict=True):
        # The chord swells slowly, so its onset is less sharp than a caw's or a drum's.
        assert event.start == pytest.approx(expected.start, abs=0.6 if event.label == "music" else 0.25)


def test_a_long_faint_sound_stands_out_from_the_floor_before_it():
    samples = (hiss(16000, 40) * np.where(np.arange(640_000) < 80_000, 1e-4, 1e-2)).astype(np.float32)
    audible = np.concatenate([frames.audible for frames in load_detector(threads=1).detect([samples])])
    np.testing.assert_array_equal(audible, np.arange(500) >= 62)
