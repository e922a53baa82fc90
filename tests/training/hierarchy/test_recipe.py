"""A workshop's own taxonomy, through `train hierarchy`."""

import wave

import numpy as np
import pytest
from typer.testing import CliRunner

from earwitness.cli import app
from earwitness.errors import EarwitnessError
from earwitness.formats.multiact import (
    AnnotatedActivity,
    AnnotatedEvent,
    AnnotatedStep,
    events_of,
)
from earwitness.loading import load_hierarchy
from earwitness.timeline import Event
from tests.splits import write_split

pytest.importorskip("torch")

TAXONOMY = """
[activities]
Build = "Making a thing"
Tidy = "Clearing up"
Paint = "Never annotated"
[subactivities]
Cut = { inside = "Build", phrase = "boards are cut" }
Turn = { inside = "Build" }
Sweep = { inside = "Tidy" }
Varnish = "Never annotated"
[events]
"saw stroke" = { heard_as = "sawing" }
"""
WORK = {"Build": {"Cut": "saw stroke", "Turn": "lathe"}, "Tidy": {"Sweep": "vacuum cleaner"}}


def day(name, rng, seconds=40):
    activities, now = [], 0
    for activity in rng.permutation(list(WORK)):
        steps = []
        for step in rng.permutation(list(WORK[activity])):
            events = [
                AnnotatedEvent(class_id=0, label=WORK[activity][step], start=at, end=at + 1.5)
                for at in range(now, now + seconds, 2)
            ]
            class_id = ["Cut", "Turn", "Sweep"].index(step)
            steps.append(
                AnnotatedStep(class_id=class_id, label=step, start=now, end=now + seconds, events=events)
            )
            now += seconds
        fields = {"start": steps[0].start, "end": now, "subactivities": steps}
        activities.append(
            AnnotatedActivity(id=f"{name}_{now}", recording=name, class_id=0, label=activity, **fields)
        )
    return activities


def data_set(folder, days, evaluation=()):
    write_split(folder / "train", days)
    if evaluation:
        write_split(folder / "evaluation", evaluation)
    (folder / "taxonomy.toml").write_text(TAXONOMY)
    return folder


def train(*arguments):
    return CliRunner().invoke(app, ["train", "hierarchy", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("workshop"), np.random.default_rng(0)
    data_set(folder, [activity for n in range(4) for activity in day(f"day{n}", rng)], day("held out", rng))
    return train(folder, "-o", folder / "model").stdout, load_hierarchy(folder / "model")


def test_a_new_day_is_labelled_with_the_users_own_names(workshop):
    truth = day("new", np.random.default_rng(9), seconds=90)
    found = workshop[1].build(events_of(truth), 270)
    steps = [step for activity in truth for step in activity.subactivities]
    assert [step.label for step in found.subactivities] == [step.label for step in steps]
    assert [step.start for step in found.subactivities] == pytest.approx(
        [step.start for step in steps], abs=4
    )
    assert [activity.label for activity in found.activities] == [activity.label for activity in truth]
    assert any("boards are cut" in activity.caption for activity in found.activities)


@pytest.mark.parametrize(("label", "steps"), [("sawing", ["Cut"]), ("rain", []), ("tap running", [])])
def test_it_reads_the_detectors_labels_and_knows_other_places(workshop, label, steps):
    events = [Event(label=label, start=at, end=at + 3) for at in range(0, 120, 4)]
    assert [step.label for step in workshop[1].build(events, 120).subactivities] == steps


def test_it_prints_held_out_scores_beside_a_baseline(workshop):
    model, no_input = next(line for line in workshop[0].splitlines() if "right step" in line).split()[-2:]
    assert float(model) > 90 and float(no_input) == pytest.approx(33.3)


def test_with_audio_it_learns_from_what_the_detector_hears(tmp_path, example):
    import earwitness
    from earwitness.audio.decode import load

    yard = load(example)
    drums, chord = (
        np.resize(yard[15 * 16000 : 21 * 16000], 20 * 16000),
        np.resize(yard[6 * 16000 : 13 * 16000], 20 * 16000),
    )
    (tmp_path / "audio").mkdir()
    with wave.open(str(tmp_path / "audio" / "day.WAV"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((np.r_[drums, chord] * 30000).astype("<i2").tobytes())
    steps = [
        AnnotatedStep(class_id=0, label="Cut", start=0, end=20),
        AnnotatedStep(class_id=1, label="Turn", start=20, end=40),
    ]
    data_set(
        tmp_path,
        [AnnotatedActivity(recording="day", class_id=0, label="Build", start=0, end=40, subactivities=steps)],
    )
    with pytest.raises(EarwitnessError, match="no events are annotated"):
        train(tmp_path, "-o", tmp_path / "model")
    train(tmp_path, "-o", tmp_path / "model", "--audio", tmp_path / "audio")
    timeline = earwitness.describe(np.r_[chord, drums], sample_rate=16000, hierarchy=str(tmp_path / "model"))
    assert [step.label for step in timeline.subactivities] == ["Turn", "Cut"]


def test_faults_name_their_cause(tmp_path):
    with pytest.raises(EarwitnessError, match="no train folder"):
        train(tmp_path, "-o", tmp_path / "model")
    data_set(tmp_path, day("monday", np.random.default_rng(0)))
    with pytest.raises(EarwitnessError, match="no recording is named monday"):
        train(tmp_path, "-o", tmp_path / "model", "--audio", tmp_path)
    (tmp_path / "taxonomy.toml").write_text(TAXONOMY.replace("Sweep", "Mop"))
    with pytest.raises(EarwitnessError, match="monday: 'Sweep' is not among the subactivities"):
        train(tmp_path, "-o", tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_spellings_of_one_sound_share_a_column(tmp_path):
    days = [activity for n in range(2) for activity in day(f"day{n}", np.random.default_rng(n))]
    for event in (event for activity in days[:2] for event in activity.events()):
        event.label = event.label.upper().replace(" ", "_")
    train(data_set(tmp_path, days), "-o", tmp_path / "model")
    sounds = [name.lower().replace("_", " ") for name in load_hierarchy(tmp_path / "model").model.sounds]
    assert [sounds.count(name) for name in ("lathe", "saw stroke", "vacuum cleaner")] == [1, 1, 1]
