import av
import numpy as np
import pytest
import soundfile

import earwitness
from earwitness.timeline import Part
from tests.commands import identities, run
from tests.search.timelines import saved


def noise(path, rate=8000, channels=1, subtype="PCM_16", seconds=8):
    path.parent.mkdir(exist_ok=True)
    samples = np.random.default_rng(list(path.name.encode())).uniform(-0.9, 0.9, (seconds * rate, channels))
    soundfile.write(path, samples, rate, subtype)
    return soundfile.read(path, always_2d=True)[0]


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [
        ("a.wav", 8000, 1, "PCM_U8"),
        ("a.wav", 44100, 2, "PCM_16"),
        ("a.wav", 48000, 6, "PCM_24"),
        ("a.wav", 8000, 1, "PCM_32"),
        ("a.wav", 96000, 2, "FLOAT"),
        ("a.aiff", 22050, 1, "PCM_24"),
        ("a.flac", 44100, 2, "PCM_16"),
        ("a.flac", 48000, 2, "PCM_24"),
    ],
)
def test_a_cut_holds_the_sources_own_samples(name, rate, channels, subtype, tmp_path):
    source = noise(tmp_path / name, rate, channels, subtype)
    saved(tmp_path, ("dog", 3, 4), ("cat", 5, 7.8), source=name, duration=8)
    assert run("find", "dog then cat", tmp_path, "--cut", tmp_path / "cuts").returncode == 0
    [cut] = (tmp_path / "cuts").glob("*.wav")
    assert (cut.name, soundfile.info(cut).subtype) == ("a_0h00m03.0s_dog-cat.wav", subtype)
    samples, cut_rate = soundfile.read(cut, always_2d=True)
    assert cut_rate == rate
    np.testing.assert_allclose(samples, source[rate * 5 // 2 :], rtol=0, atol=2**-25 * (subtype == "PCM_32"))


def test_a_cut_has_the_depth_of_the_track_that_was_described(tmp_path):
    samples = noise(tmp_path / "takes" / "a.wav", subtype="PCM_24")
    frame = av.AudioFrame.from_ndarray((samples.T * 2**31).astype(np.int32), format="s32", layout="mono")
    frame.sample_rate = 8000
    with av.open(tmp_path / "a.mka", "w") as container:
        for track in [container.add_stream(f"pcm_s{bits}le", 8000, layout="mono") for bits in (16, 24)]:
            container.mux([*track.encode(frame), *track.encode(None)])
    saved(tmp_path, ("dog", 3, 4), source="a.mka", duration=8, channels=[2])
    assert run("find", "dog", tmp_path, "--cut", tmp_path / "cuts").returncode == 0
    [cut] = (tmp_path / "cuts").glob("*.wav")
    np.testing.assert_array_equal(soundfile.read(cut, always_2d=True)[0], samples[20_000:36_000])


def test_a_cut_runs_across_the_parts_of_a_joined_recording(tmp_path):
    first, second = noise(tmp_path / "a.wav"), noise(tmp_path / "b.wav")
    parts = [Part(source="a.wav", start=0, end=8), Part(source="b.wav", start=9, end=17)]
    saved(tmp_path, ("dog", 7, 8), ("cat", 9, 10), duration=17, parts=parts)
    earwitness.find("dog then cat", tmp_path, cut=tmp_path / "cuts")
    samples = soundfile.read(next((tmp_path / "cuts").glob("*.wav")), always_2d=True)[0]
    assert np.array_equal(samples, np.concatenate([first[52000:], np.zeros((8000, 1)), second[:12000]]))
    assert [(m.part, m.part_start) for m in earwitness.find("cat", tmp_path)] == [("b.wav", 0)]


def test_cuts_follow_the_write_rule_and_are_not_searched(tmp_path):
    noise(tmp_path / "a.wav")
    saved(tmp_path, ("dog", 1, 2), ("dog", 5, 6), duration=8)
    command = ("find", "dog", tmp_path, "--cut", tmp_path / "cuts")
    assert run(*command).returncode == 0
    again = run(*command)
    assert again.returncode == 0 and "2 matches in 1 recording " in again.stderr
    (edited := tmp_path / "cuts" / "a_0h00m01.0s_dog.wav").write_bytes(b"mine")
    kept = run(*command)
    assert (kept.returncode, edited.read_bytes()) == (1, b"mine")
    assert "it has been edited" in kept.stderr and "1 file in" in kept.stderr
    assert run(*command, "--force").returncode == 0
    assert soundfile.info(edited).duration == 2


def test_a_recording_that_has_moved_is_asked_for(tmp_path):
    noise(tmp_path / "audio" / "a.wav")
    saved(tmp_path / "out", ("../dog", 1, 2), duration=8)
    command = ("find", "dog", tmp_path / "out", "--cut", tmp_path / "cuts")
    lost = run(*command)
    assert lost.returncode == 1 and "--audio" in lost.stderr and "a.wav" in lost.stdout
    assert run(*command, "--audio", tmp_path / "audio").returncode == 0
    assert list(identities(tmp_path / "cuts")) == ["a_0h00m01.0s_dog.wav"]
