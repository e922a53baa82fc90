import csv

import numpy as np
import pytest

import earwitness
from earwitness.audio.decode import load
from earwitness.io.machine import WEIGHTS
from earwitness.loading import load_detector
from earwitness.training.clips import read_clips

pytest.importorskip("torch")

from earwitness.training.detector.calibration import calibrate
from earwitness.training.detector.corpus import Corpus
from earwitness.training.detector.labels import LABELS
from earwitness.training.detector.recipe import Recipe, train_detector

TAUGHT = {"dog": "dog", "church_bells": "church bell", "male": "man speaking"}


def subset(data, folder, name, chosen):
    (folder / name).mkdir()
    for entry in (data / name).iterdir():
        if entry.name != "manifest.csv":
            (folder / name / entry.name).symlink_to(entry)
    with (data / name / "manifest.csv").open(encoding="utf-8") as table:
        rows = chosen(list(csv.DictReader(table)))
    with (folder / name / "manifest.csv").open("w", encoding="utf-8", newline="") as table:
        writer = csv.DictWriter(table, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


@pytest.mark.parametrize(("init", "steps"), [(None, 24), (WEIGHTS, 3)])
def test_a_trained_detector_knows_unseen_takes(data, tmp_path, example, init, steps):
    (tmp_path / "audioset").symlink_to(data / "audioset")
    subset(
        data,
        tmp_path,
        "clips",
        lambda rows: [r for n in TAUGHT for r in [r for r in rows if r["label"] == n][:24]],
    )
    spoken = ("audioset", "train", "/m/09x0r")
    subset(
        data,
        tmp_path,
        "wild",
        lambda rows: [
            r for r in rows if (r["set"], r["split"]) == spoken[:2] and spoken[2] in r["audioset_ids"]
        ][:16],
    )
    train_detector(Corpus(tmp_path, tmp_path / "cache"), Recipe(steps, 0, init, "cpu"), tmp_path / "model")

    detector, seen = load_detector(str(tmp_path / "model")), {clip.source for clip in read_clips(tmp_path)}
    unseen, columns = (
        [clip for clip in read_clips(data) if clip.source not in seen],
        list(map(LABELS.index, TAUGHT.values())),
    )
    right = [
        next(detector.detect([load(clip.path)])).scores[:, columns].max(0).argmax() == place
        for place, label in enumerate(TAUGHT.values())
        for clip in [clip for clip in unseen if clip.labels == (label,)][:6]
    ]
    assert np.mean(right) >= 0.7
    assert earwitness.describe(example, detector=tmp_path / "model").models["detector"] == detector.name


def test_calibration_finds_the_true_curve_and_mutes_a_class_that_fails():
    rng = np.random.default_rng(0)
    peaks = rng.normal(-2, 3, (4000, len(LABELS)))
    present = (rng.random(peaks.shape) < 1 / (1 + np.exp(2 - 0.7 * peaks))).astype(float)
    present[:, LABELS.index("owl")] = rng.random(len(peaks)) < 0.02
    entries = {e.label: e for e in calibrate(peaks, present > 0, present == 0, np.ones(len(peaks), bool))}
    assert (entries["dog"].slope, entries["dog"].offset) == pytest.approx((0.7, -2), abs=0.15)
    assert entries["dog"].told
    assert not entries["owl"].told
    assert entries["gunshot"].high >= entries["dog"].high
