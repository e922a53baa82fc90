"""`teach` and `--sounds`, on made-up sounds that no model has heard."""

import json
import shutil
import wave
import zipfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from typer.testing import CliRunner

import earwitness
from earwitness.cli import app
from earwitness.detection.segment import segment
from earwitness.errors import EarwitnessError
from earwitness.loading import load_detector
from earwitness.ontology.classes import SoundClass
from earwitness.teaching.detector import TaughtDetector, with_taught
from earwitness.teaching.examples import read_examples
from earwitness.teaching.learning import built_in_detector
from earwitness.teaching.model_file import read_model

RATE = 16000
LABELS = ("Türklingel", "=rising chirp", "buzzer")


def sound(label, seed):
    rng = np.random.default_rng(seed)
    time = np.arange(int(rng.uniform(0.9, 1.2) * RATE)) / RATE
    turns = 2 * np.pi * rng.uniform(0.98, 1.02) * time
    wave = {
        "Türklingel": np.sin(np.where(time < 0.5, 880, 660) * turns) * np.exp(-4 * (time % 0.5)),
        "=rising chirp": np.sin(2 * np.pi * (1500 + 6000 * (time % 0.2)) * (time % 0.2)),
        "buzzer": np.sign(np.sin(130 * turns)) * 0.4,
    }[label]
    return wave * rng.uniform(0.1, 0.4)


def scene(seconds, *placed):
    samples = np.random.default_rng(0).normal(0, 0.001, int(seconds * RATE))
    for start, each in placed:
        samples[int(start * RATE) :][: len(each)] += each
    return samples.astype(np.float32)


def save(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((samples * 32767).astype("<i2").tobytes())


def teach(folder):
    model = folder / "my.sounds"
    return model, CliRunner().invoke(app, ["teach", str(folder), "-o", str(model)], catch_exceptions=False)


def heard(samples, model):
    return earwitness.describe(samples, sample_rate=RATE, sounds=model)


def rewritten(model, path, **changes):
    with zipfile.ZipFile(model) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, json.dumps(json.loads(content) | changes) if name == "model.json" else content)
    return path


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for label in LABELS:
        for seed in range(3):
            save(folder / label / f"{seed}.wav", scene(1.6, (0.2, sound(label, seed))))
    return teach(folder)


@pytest.fixture
def three_takes():
    """The second lies across the border between two of the detector's windows."""
    return scene(15, *zip((2, 9, 13), (sound(label, 9) for label in LABELS), strict=True))


def test_new_takes_get_their_label_and_no_other(taught, three_takes):
    model, result = taught
    assert result.stdout.count("3 of 3") == 3 and not result.stderr
    timeline = heard(three_takes, model)
    assert [event.label for event in timeline.events] == list(LABELS)
    assert [event.audioset_id for event in timeline.events] == [None, None, "/m/030rvx"]
    assert [event.start for event in timeline.events] == pytest.approx([2, 9, 13], abs=0.3)
    assert "türklingel" in " ".join(caption.text for caption in timeline.captions).lower()


def test_other_sounds_are_told_as_before(taught, example):
    assert earwitness.describe(example, sounds=taught[0]).events == earwitness.describe(example).events


def test_only_the_guess_at_the_taught_sound_gives_way(taught):
    class Guessing:
        """Real features, with rain throughout, and a hum and a dog while the buzzer sounds."""

        name, sample_rate, classes = "", RATE, tuple(map(SoundClass, ("rain", "hum", "dog")))

        def detect(self, blocks, **options):
            for block in built_in_detector().detect(blocks, **options):
                seconds = block.start + block.hop_seconds * np.arange(len(block.scores))
                during = abs(seconds - 9.5) < 0.7
                yield replace(block, scores=0.9 * np.stack([seconds >= 0, during, during], axis=1))

    buzzer = next(template for template in read_model(taught[0]) if template.label == "buzzer")
    detector = TaughtDetector(Guessing(), [buzzer.model_copy(update={"replaces": ["rain", "hum"]})], "")
    frames = detector.detect([scene(15, (9, sound("buzzer", 9)))])
    events = [event for state in segment(frames, detector.classes) for event in state.closed]
    assert sorted(event.label for event in events) == ["buzzer", "dog", "rain"]


def test_live_frames_cover_the_audio_and_find_the_sound(taught):
    detector = with_taught(load_detector(), taught[0])
    blocks = list(detector.detect([scene(3, (1, sound("buzzer", 9)))], live=True))
    assert [block.start for block in blocks] == [0, *(block.end for block in blocks[:-1])] and blocks[
        -1
    ].end == 3
    peaks = np.concatenate([block.scores for block in blocks]).max(axis=0)
    assert [each.label for each, peak in zip(detector.classes, peaks, strict=True) if peak > each.high] == [
        "buzzer"
    ]


def test_a_model_of_another_encoder_is_learnt_again_from_its_examples(taught, three_takes, tmp_path):
    with zipfile.ZipFile(taught[0]) as archive:
        stale = json.loads(archive.read("model.json"))["templates"][0] | {"label": "stale"}
    old = rewritten(taught[0], tmp_path / "old.sounds", encoder="an earlier one", templates=[stale])
    assert [event.label for event in heard(three_takes, old).events] == list(LABELS)
    learnt = read_model(old)
    with patch("earwitness.teaching.model_file.Learner", side_effect=AssertionError):
        assert read_model(old) == learnt


def test_files_that_cannot_serve_are_refused_by_name(taught, tmp_path, example):
    newer = rewritten(taught[0], tmp_path / "newer.sounds", format_version=3, templates="another shape")
    for path, cause in (
        (newer, "newer earwitness"),
        (example, "not a file made by"),
        (tmp_path / "no", "No such"),
    ):
        with pytest.raises(EarwitnessError, match=f"{path.name}: .*{cause}"):
            with_taught(load_detector(), path)


def test_doubtful_examples_are_named(tmp_path):
    for seed in range(3):
        save(tmp_path / "Doorbell" / f"{seed}.wav", sound("Türklingel", seed))
    save(tmp_path / "Doorbell" / "odd.wav", sound("buzzer", 0))
    save(tmp_path / "Doorbell" / "quiet.wav", np.zeros(RATE))
    for name in ("broken.mp3", "notes.txt", "._0.wav"):
        (tmp_path / "Doorbell" / name).write_text("no audio")
    model, result = teach(tmp_path)
    assert "3 of 4" in result.stdout
    warnings = result.stderr.splitlines()
    causes = (
        "broken.mp3",
        "quiet.wav: left out, as it is silent",
        "odd.wav: unlike",
    )
    assert [cause in line for cause, line in zip(causes, warnings, strict=True)] == [True] * 3
    labels = [each.label.lower() for each in with_taught(load_detector(), model).classes]
    assert labels.count("doorbell") == 1


def test_background_recordings_stop_a_false_alarm(taught, tmp_path):
    lookalike = scene(2, (0.3, sound("buzzer", 5)))
    lookalike = np.interp(np.arange(0, len(lookalike), 1.25), np.arange(len(lookalike)), lookalike).astype(
        np.float32
    )
    assert "buzzer" in {event.label for event in heard(lookalike, taught[0]).events}
    for seed in range(3):
        save(tmp_path / "buzzer" / f"{seed}.wav", scene(1.6, (0.2, sound("buzzer", seed))))
    save(tmp_path / "Background" / "other buzzer.wav", lookalike)
    model, _ = teach(tmp_path)
    assert "buzzer" not in {event.label for event in heard(lookalike, model).events}
    assert "buzzer" in {event.label for event in heard(scene(2, (0.3, sound("buzzer", 9))), model).events}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["loose.wav"], "a folder of recordings for each sound"),
        (["kettle/a.wav"], "kettle: no example to learn from: .*silent"),
        (["my kettle/a.wav", "my_kettle/a.wav"], "are one name"),
    ],
)
def test_a_folder_that_teaches_nothing_is_refused(tmp_path, files, cause):
    for name in files:
        save(tmp_path / name, np.zeros(RATE))
    with pytest.raises(EarwitnessError, match=cause):
        read_examples(tmp_path, [])


def test_teach_replaces_only_an_unedited_model(tmp_path):
    def kept(output, *flags):
        before = output.read_bytes()
        result = CliRunner().invoke(app, ["teach", str(tmp_path / "in"), "-o", str(output), *flags])
        assert (result.exit_code == 0) != (": kept" in str(result.exception))
        return output.read_bytes() == before

    save(example := tmp_path / "in" / "buzzer" / "1.wav", scene(1.6, (0.2, sound("buzzer", 0))))
    assert kept(example, "--force")
    released = Path(__file__).parents[1] / "fixtures" / "v1" / "warble.sounds"
    assert not kept(Path(shutil.copy(released, tmp_path)))
    edited = rewritten(released, tmp_path / "edited.sounds", encoder="mine")
    assert kept(edited)
    assert not kept(edited, "--force")
