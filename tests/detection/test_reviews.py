"""`teach` on reviewed timelines and corrected tables."""

import shutil
import wave
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import earwitness
from earwitness.cli import app
from earwitness.errors import EarwitnessError
from earwitness.teaching.model_file import stored_examples
from earwitness.timeline import UNIDENTIFIED, Event, Part, Timeline
from tests.commands import describe
from tests.detection.test_teaching import RATE, save, scene, sound

ONSETS = (1, 5, 9)


def teach(*arguments):
    return CliRunner().invoke(app, ["teach", *map(str, arguments)], catch_exceptions=False)


def refusal(*arguments):
    with pytest.raises(EarwitnessError) as error:
        teach(*arguments)
    return str(error.value)


def day(label="Türklingel", seed=0):
    return scene(12, *((onset, sound(label, seed + onset)) for onset in ONSETS))


def marked(label, onsets=ONSETS, **fields):
    return [Event(label=label, start=onset, end=onset + 1, confirmed=True, **fields) for onset in onsets]


def reviewed(path, source="day.wav", duration=12, **fields):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text(Timeline(source=source, duration=duration, **fields).model_dump_json())
    return path


def labels(samples, model=None):
    events = earwitness.describe(samples, sample_rate=RATE, sounds=model).events
    return [event.label for event in events if event.label != UNIDENTIFIED]


def said(model):
    return sorted((each.verdict.label, each.verdict.present) for each in stored_examples(model).reviews)


@pytest.fixture
def folder(tmp_path):
    save(tmp_path / "audio" / "day.wav", day())
    return tmp_path / "audio"


def test_a_relabelled_sound_gets_its_name_and_the_class_is_still_heard_elsewhere(folder, example):
    wrong = earwitness.describe(folder / "day.wav").events
    timeline = reviewed(folder / "day.wav.json", events=marked("Crow"), rejected=wrong)
    result = teach(timeline, "-o", model := folder / "my.sounds")
    before, after = (int(line.split()[1]) for line in result.stdout.splitlines()[1:3])
    assert before >= 3 and after == 0
    assert labels(day(seed=20), model) == ["crow"] * 3
    others = earwitness.describe(example).events
    assert "crow" in {event.label for event in others}
    assert earwitness.describe(example, sounds=model).events == others


def test_rejections_alone_silence_a_sound_and_unreviewed_events_teach_nothing(folder):
    wrong = earwitness.describe(folder / "day.wav").events
    unreviewed = [Event(label="cat", start=3, end=4)]
    teach(reviewed(folder / "a.json", events=unreviewed, rejected=wrong), "-o", model := folder / "m")
    assert not any(present for _, present in said(model))
    assert set(labels(day(seed=20))) & (rejected := {event.label for event in wrong})
    assert not set(labels(day(seed=20), model)) & rejected


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("day labels.txt", "", "{0}.0\t{1}.0\tgate bell\n"),
        ("all.csv", "File;Start;End;Label\n", "DAY.WAV;{0},0;{1},0;gate bell\n"),
        (
            "day.Table.1.selections.txt",
            "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tAnnotation\n",
            "{0}\tSpectrogram 1\t1\t{0}\t{1}\tgate bell\n",
        ),
    ],
)
def test_a_table_is_wholly_reviewed(folder, name, header, row):
    save(folder / "day2.wav", np.zeros(RATE))
    (folder / name).write_text(header + "".join(row.format(onset, onset + 1) for onset in ONSETS))
    teach(folder / name, "-o", model := folder / "m")
    assert {label for label, present in said(model) if not present} == set(labels(day()))
    assert labels(day(seed=20), model) == ["gate bell"] * 3


def test_teaching_again_adds_and_the_last_word_stands(folder):
    model = Path(shutil.copy(Path(__file__).parents[1] / "fixtures" / "v1" / "warble.sounds", folder))
    teach(reviewed(folder / "a.json", events=marked("bell", (1, 5))), "-o", model)
    teach(
        reviewed(folder / "b.json", events=marked("bell", (9,)), rejected=marked("bell", (1,))), "-o", model
    )
    assert said(model) == [("bell", False), ("bell", True), ("bell", True)]
    save(folder / "more" / "Warble" / "0.wav", sound("buzzer", 0))
    before = len(stored_examples(model).sounds["warble"])
    for _ in range(2):
        teach(folder / "more", "-o", model)
        assert {name: len(takes) for name, takes in stored_examples(model).sounds.items()} == {
            "Warble": before + 1
        }
    teach(folder / "a.json", "-o", model, "--fresh")
    assert said(model) == [("bell", True)] * 2 and not stored_examples(model).sounds


def test_events_are_cut_from_their_own_part_and_channel(tmp_path):
    save(tmp_path / "1.wav", scene(4))
    with wave.open(str(tmp_path / "2.wav"), "wb") as file:
        file.setparams((2, 2, RATE, 0, "NONE", ""))
        file.writeframes((np.stack([day("buzzer"), day()], 1) * 32767).astype("<i2").tobytes())
    parts = [Part(source="1.wav", start=0, end=4), Part(source="2.wav", start=4, end=16)]
    events = marked("gate bell", [onset + 4 for onset in ONSETS], channels=[2])
    teach(
        reviewed(tmp_path / "a.json", "1.wav", 16, parts=parts, events=events), "-o", model := tmp_path / "m"
    )
    assert labels(day(seed=20), model) == ["gate bell"] * 3
    assert "gate bell" not in labels(day("buzzer", 20), model)


def test_a_timeline_in_downloads_finds_its_recording_or_says_how(folder, tmp_path):
    timeline = reviewed(tmp_path / "home" / "Downloads" / "day.wav (1).json", events=marked("bell", (1,)))
    (timeline.parent / "other.json").write_text("[]")
    model = tmp_path / "m"
    assert "cannot find day.wav; name its folder with --audio" in refusal(timeline, "-o", model)
    save(timeline.parent / "day.wav", scene(3))
    assert "ends before that" in refusal(timeline, "-o", model)
    assert teach(timeline.parent, "-o", model, "--audio", tmp_path / "audio").exit_code == 0
    save(folder / "tuesday" / "day.wav", day("buzzer"))
    assert "may be" in refusal(timeline, "-o", model, "--audio", folder)


def test_an_output_folder_remembers_where_its_recordings_are(folder, tmp_path):
    describe(folder, "-o", out := tmp_path / "elsewhere" / "out", "-f", "json")
    reviewed(out / "day.wav.json", events=marked("bell", (1,)))
    teach(out, "-o", model := tmp_path / "m")
    assert said(model) == [("bell", True)]


def test_inputs_are_kept_and_an_unreviewed_timeline_is_refused(folder):
    timeline = reviewed(folder / "a.json", events=marked("bell", (1,)))
    for output in (timeline, folder / "day.wav"):
        assert "it is an input" in refusal(timeline, "-o", output, "--force")
    bare = reviewed(folder / "b.json", events=[Event(label="dog", start=1, end=2)])
    assert "nothing to learn from" in refusal(bare, "-o", folder / "m")
