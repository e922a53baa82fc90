"""Draft, correct, check, build, train and describe, on farm recordings rendered from real clips."""

from collections import Counter

import numpy as np
import pytest
from pympi import Elan
from typer.testing import CliRunner

import earwitness
from benchmarks.rendering import Placement, render
from earwitness.audio.decode import load
from earwitness.audio.mixing import looped, trimmed
from earwitness.cli import app
from earwitness.training.clips import read_clips

wavfile = pytest.importorskip("scipy.io.wavfile")
pytest.importorskip("sklearn")

WORK = {"Barn": {"FeedCows": "cow", "FeedSheep": "sheep"}, "Yard": {"FeedHens": "rooster", "TrainDog": "dog"}}
TAXONOMY = """
[activities]
Barn = "The round of the barn."
Yard = "The round of the yard."

[subactivities]
FeedCows = { inside = "Barn" }
FeedSheep = { inside = "Barn" }
FeedHens = { inside = "Yard" }
TrainDog = { inside = "Yard" }
"""
RATE, BURST_SECONDS = 16000, 5


def record(path, clips, rng):
    """All the steps, in any order and of any length, with a little talk. Returns the truth."""

    def burst(label, start, level_db):
        clip = rng.choice([clip for clip in clips if clip.labels == (label,)])
        return Placement(label, looped(trimmed(load(clip.path)), (BURST_SECONDS - 1) * RATE), start, level_db)

    truth, placements, now = {"activities": [], "steps": []}, [], 0
    for activity in rng.permutation(list(WORK)):
        began = now
        for step in rng.permutation(list(WORK[activity])):
            end = now + BURST_SECONDS * int(rng.integers(4, 7))
            placements += [burst(WORK[activity][step], at, -22) for at in range(now, end, BURST_SECONDS)]
            truth["steps"].append((now, end, str(step)))
            now = end
        truth["activities"].append((began, now, str(activity)))
    placements += [burst("man speaking", at, -30) for at in rng.uniform(0, now, 2)]
    wavfile.write(path, RATE, render(placements, now, rng)[0])
    return truth


def correct(path, truth):
    """What a person does in ELAN: set the activities and steps right, and leave the events alone."""
    document = Elan.Eaf(path)
    for tier, rows in truth.items():
        document.remove_all_annotations_from_tier(tier)
        for start, end, label in rows:
            document.add_annotation(tier, start * 1000, end * 1000, label.lower())
    document.to_file(path)


def each_second(rows):
    return {second: label for start, end, label in rows for second in range(round(start), round(end))}


def test_a_farm_is_learnt_from_corrected_drafts(annotate, data, tmp_path):
    (tmp_path / "taxonomy.toml").write_text(TAXONOMY)
    clips, rng = read_clips(data), np.random.default_rng(0)
    taught = []
    for number in range(5):
        audio, draft = tmp_path / f"day{number}.wav", tmp_path / f"day{number}.eaf"
        taught.append(record(audio, [clip for clip in clips if clip.split != "test"], rng))
        annotate("draft", audio, "-o", draft)
        assert "has no label" in annotate("check", draft).stdout
        correct(draft, taught[-1])
    assert annotate("check", tmp_path).exit_code == 0
    annotate("build", tmp_path, "-o", tmp_path / "set", "--held-out", 0)
    command = ["train", "hierarchy", str(tmp_path / "set"), "-o", str(tmp_path / "model")]
    assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0

    right, majority, seconds = Counter(), Counter(), 0
    for _ in range(3):
        truth = record(tmp_path / "new.wav", [clip for clip in clips if clip.split == "test"], rng)
        timeline = earwitness.describe(tmp_path / "new.wav", hierarchy=str(tmp_path / "model"))
        seconds += truth["steps"][-1][1]
        for tier, found in (("steps", timeline.subactivities), ("activities", timeline.activities)):
            true, said = (
                each_second(truth[tier]),
                each_second((one.start, one.end, one.label) for one in found),
            )
            commonest = Counter(x for one in taught for x in each_second(one[tier]).values()).most_common(1)[
                0
            ][0]
            right[tier] += len(true.items() & said.items())
            majority[tier] += list(true.values()).count(commonest)
    for tier in right:
        share, baseline = right[tier] / seconds, majority[tier] / seconds
        print(f"{tier}: {share:.0%} of {seconds} s right; majority label {baseline:.0%}")
        assert share > baseline + 0.2

    # The next round starts from the model's own labels.
    annotate(
        "draft", tmp_path / "new.wav", "-o", tmp_path / "new.TextGrid", "--hierarchy", tmp_path / "model"
    )
    assert annotate("check", tmp_path / "new.TextGrid").exit_code == 0
