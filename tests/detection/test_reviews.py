"""`teach` on reviewed timelines and corrected tables."""

import shutil
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

import earwitness
from earwitness.audio.decode import load
from earwitness.cli import app
from earwitness.errors import EarwitnessError
from earwitness.export import render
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


def test_a_long_rejection_holds_to_its_end_and_can_be_taken_back(tmp_path, example):
    """One event is rejected across two different sounds, the second of them over 20 s after its start."""
    drums, later = load(example, start=14.5), load(example, start=0, end=5)
    samples = np.concatenate([drums, drums, drums, later])
    save(tmp_path / "day.wav", samples)
    crows = [event for event in earwitness.describe(samples, sample_rate=RATE).events if event.start > 22]
    wrong = crows[0].model_copy(update={"start": 0.5, "end": crows[-1].end})
    review, model = reviewed(tmp_path / "a.json", duration=27, rejected=[wrong]), tmp_path / "m"
    assert "Learnt 1 of 1 verdict" in teach(review, "-o", model).stdout
    altered = 0.5 * samples[3 * RATE :]
    assert wrong.label in labels(altered) and wrong.label not in labels(altered, model)
    reviewed(review, duration=27, events=[wrong])
    assert "Forgot 1 verdict" in teach(tmp_path, "-o", model).stdout
    assert labels(altered, model) == labels(altered)


def test_a_table_teaches_only_what_it_covers(example, tmp_path):
    describe(example, "--end", 5, "-f", "csv", "-o", tmp_path)
    header, first, _ = (table := tmp_path / "yard.ogg.csv").read_text().splitlines()
    table.write_text(f"{header}\n{first}\n")
    label = first.split(",")[3]
    teach(table, "-o", model := tmp_path / "m")
    assert said(model) == [(label, False), (label, True)]
    result = teach(shutil.copy(table, tmp_path / "copy.csv"), "-o", model, "--fresh", "--audio", example)
    assert said(model) == [(label, True)] and "its rows run from 0:01 to 0:01" in result.stderr
    table.write_text(f"{header}\n")
    assert "nothing to learn" in refusal(table, "-o", model, "--audio", example)


def test_a_table_with_verdicts_teaches_only_those(folder):
    (table := folder / "day.csv").write_text("start,end,label,correct\n1,2,bell,y\n5,6,dog,n\n9,10,cat,\n")
    teach(table, "-o", model := folder / "m")
    assert said(model) == [("bell", True), ("dog", False)]


@pytest.mark.parametrize("kind", ["channels", "parts"])
def test_our_own_csv_of_a_polyphonic_take_or_a_join_is_learnt(tmp_path, kind):
    if kind == "channels":
        soundfile.write(tmp_path / "1.wav", np.stack([day("buzzer"), day(), scene(12)], 1), RATE)
        facts = {"duration": 12, "events": marked("gate bell", channels=[2])}
    else:
        save(tmp_path / "1.wav", scene(4))
        save(tmp_path / "2.wav", day())
        parts = [Part(source="1.wav", start=0, end=4), Part(source="2.wav", start=4, end=16)]
        facts = {"duration": 16, "parts": parts, "events": marked("gate bell", (5, 9, 13))}
    (tmp_path / "a.csv").write_text(render(Timeline(source="1.wav", **facts), "csv"))
    teach(tmp_path / "a.csv", "-o", model := tmp_path / "m")
    assert labels(day(seed=20), model) == ["gate bell"] * 3
    assert "gate bell" not in labels(day("buzzer", 20), model)


def test_what_is_not_learnt_is_said_and_figures_are_of_new_verdicts_only(folder, monkeypatch):
    for module in ("reviews", "teach"):
        monkeypatch.setattr(f"earwitness.teaching.{module}.MOST_CONFIRMED", 2)
    noise = Event(label=UNIDENTIFIED, start=3, end=4)
    review = reviewed(folder / "a.json", events=marked("gate bell"), rejected=[noise])
    first, second = (teach(review, "-o", folder / "m") for _ in range(2))
    assert "1 rejected unidentified sound cannot be learnt" in first.stderr
    assert "gate bell: 2 of its 3 confirmed events are used" in first.stderr
    assert "before" in first.stdout and "before  " not in second.stdout and "Learnt 2 of 2" in second.stdout
    silence = reviewed(folder / "b.json", events=[Event(label="ghost", start=11, end=11.2, confirmed=True)])
    save(folder / "day.wav", np.zeros(12 * RATE))
    assert "could not learn: ghost, at 0:11 in day.wav" in teach(silence, "-o", folder / "m").stderr


def test_a_label_changed_by_hand_is_a_verdict(folder):
    crow = Event(label="crow", audioset_id="/m/04s8yn", start=1, end=2)
    earwitness.describe(folder / "day.wav", events=[crow]).save(path := folder / "a.json")
    path.write_text(path.read_text().replace('"label": "crow"', '"label": "gate bell"'))
    teach(path, "-o", model := folder / "m")
    assert said(model) == [("crow", False), ("gate bell", True)]


def test_two_commands_at_once_both_add_to_the_model(folder):
    reviews = [
        reviewed(folder / f"{label}.json", events=marked(label, [at])) for label, at in (("a", 1), ("b", 5))
    ]
    command = [sys.executable, "-m", "earwitness", "teach", "-o", folder / "m"]
    assert [each.wait() for each in [subprocess.Popen([*command, path]) for path in reviews]] == [0, 0]
    assert said(folder / "m") == [("a", True), ("b", True)]


def test_a_model_of_format_version_2_opens_and_its_rejection_can_be_taken_back(tmp_path):
    model = Path(shutil.copy(Path(__file__).parents[1] / "fixtures" / "v2" / "reviewed.sounds", tmp_path))
    assert said(model) == [("buzzer", False), ("gate bell", True)]
    assert labels(day(seed=20), model) == ["gate bell"] * 3
    save(tmp_path / "day.wav", scene(2.6, (0.1, sound("Türklingel", 1)), (1.4, sound("buzzer", 1))))
    restored = [Event(label="buzzer", start=1.4, end=2.4)]
    teach(reviewed(tmp_path / "a.json", duration=2.6, events=restored), "-o", model)
    assert said(model) == [("gate bell", True)]
