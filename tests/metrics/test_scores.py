import json
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.formats.label_tables import FrameScores
from earwitness.metrics import external
from earwitness.metrics.classes import activity_error_rate, classification_scores, d_prime
from earwitness.metrics.events import (
    detection_map,
    event_scores,
    scores_of_events,
    segment_d_prime,
    segment_scores,
)
from earwitness.timeline import Event


def library(name):
    with warnings.catch_warnings(action="ignore"):
        return pytest.importorskip(name)


def by_recording(rows, only=None):
    recordings = {}
    for name, label, start, end, *score in (row for row in rows if only in (None, str(row[1]))):
        event = Event(label=str(label), start=start, end=end, confidence=(*score, 1)[0])
        recordings.setdefault(name, []).append(event)
    return recordings


def test_detection_map_equals_actionformer_s(reference):
    for case in json.loads((reference / "detection_map.json").read_text(encoding="utf-8"))["cases"]:
        found = by_recording(case["predictions"])
        scores = detection_map(by_recording(case["truth"]), found)
        assert list(scores.values()) == pytest.approx([*case["map"], case["mean"]], abs=1e-9)
        for label, precisions in case["ap_per_class"].items():
            scores = detection_map(by_recording(case["truth"], label), found)
            assert list(scores.values())[:-1] == pytest.approx(precisions, abs=1e-9)


def test_class_scores_equal_scikit_learn_s():
    sklearn = library("sklearn.metrics")
    rng = np.random.default_rng(0)
    truth = rng.integers(7, size=200)  # The eighth class never occurs.
    scores = rng.normal(size=(200, 8)) + np.eye(8)[truth]
    ours, tied = classification_scores(truth, scores), classification_scores(truth, scores.round())
    assert ours["top_1"] == pytest.approx(sklearn.accuracy_score(truth, scores.argmax(1)))
    assert ours["top_5"] == pytest.approx(sklearn.top_k_accuracy_score(truth, scores, k=5, labels=range(8)))
    assert ours["mpca"] == pytest.approx(
        sklearn.recall_score(truth, scores.argmax(1), labels=range(7), average="macro")
    )
    present = np.eye(7)[truth], scores.round()[:, :7]
    assert tied["map"] == pytest.approx(sklearn.average_precision_score(*present))
    assert tied["mauc"] == pytest.approx(sklearn.roc_auc_score(*present))


def test_equal_scores_earn_chance():
    scores = classification_scores([0, 1, 2], np.zeros((3, 10)))
    assert (scores["top_1"], scores["top_5"], scores["mauc"]) == pytest.approx((0.1, 0.5, 0.5))


def test_d_prime_is_the_distance_between_two_unit_normals():
    assert d_prime(0.76025) == pytest.approx(1.0, abs=1e-4)


# Crowded, so that events compete for their matches.
crowded = st.lists(
    st.builds(
        lambda label, start, length: Event(label=label, start=start / 8, end=(start + length) / 8),
        st.sampled_from("ab"),
        st.integers(4, 12),
        st.integers(1, 5) | st.integers(20, 26),
    ),
    min_size=1,
    max_size=14,
)


@pytest.fixture(scope="module")
def sed_eval():
    return library("sed_eval").sound_event


@given(crowded, crowded, st.sampled_from([0.2, 0.5]))
def test_f1_equals_sed_eval_s(sed_eval, truth, found, share):
    rows = [
        [{"event_label": e.label, "onset": e.start, "offset": e.end} for e in side] for side in (truth, found)
    ]
    oracles = {
        "event": sed_eval.EventBasedMetrics(["a", "b"], t_collar=0.2, percentage_of_length=share).evaluate(
            *rows
        ),
        "segment": sed_eval.SegmentBasedMetrics(["a", "b"], time_resolution=1.0).evaluate(*rows, 4.0),
    }
    ours = event_scores({"": truth}, {"": found}, offset_share=share)
    ours |= segment_scores({"": truth}, {"": found}, {"": 4.0})
    for kind, oracle in oracles.items():
        counts = oracle.overall
        assert ours[f"{kind}_f1"] == pytest.approx(2 * counts["Ntp"] / (counts["Nref"] + counts["Nsys"]))
        per_class = [2 * c["Ntp"] / (c["Nref"] + c["Nsys"]) for c in oracle.class_wise.values() if c["Nref"]]
        assert ours[f"{kind}_f1_macro"] == pytest.approx(np.mean(per_class))


def test_segment_d_prime_equals_sed_scores_eval_s():
    oracle = library("sed_scores_eval")
    rng = np.random.default_rng(1)
    truth = [
        Event(label=label, start=at, end=at + 2.5)
        for label in "ab"
        for at in range(0, 90, 9 + ord(label) % 2)
    ]
    times = np.arange(1001) / 10
    sounding = [[any(e.label == x and e.start <= t < e.end for e in truth) for x in "ab"] for t in times[:-1]]
    frames = FrameScores(times, ["a", "b"], rng.normal(sounding, 1.5))
    table = oracle.base_modules.scores.create_score_dataframe(frames.scores, frames.times, ["a", "b"])
    areas = oracle.segment_based.auroc(
        {"x": table}, {"x": [[e.start, e.end, e.label] for e in truth]}, {"x": 100}, segment_length=1.0
    )[0]
    assert segment_d_prime({"x": truth}, {"x": frames}) == pytest.approx(d_prime(areas["mean"]), abs=1e-6)


@pytest.mark.parametrize("labels", [["a"], ["a", "b"]])
def test_psds_1_minds_timing_and_psds_2_does_not(labels):
    library("sed_scores_eval")
    truth = [
        Event(label=x, start=20 * i + at, end=20 * i + at + 2) for i, x in enumerate(labels) for at in (1, 3)
    ]

    def psds(late_seconds):
        found = [Event(label=e.label, start=e.start + late_seconds, end=e.end + late_seconds) for e in truth]
        return external.psds({"x": truth}, {"x": scores_of_events(found, labels, 600)})

    assert psds(0) == pytest.approx({"psds_1": 1, "psds_2": 1})
    assert psds(2) == pytest.approx({"psds_1": 0, "psds_2": 1})


def test_error_rate_sums_over_activities_and_can_pass_one():
    assert activity_error_rate(["kitten", "ab"], ["sitting", "ab"]) == 3 / 8
    assert activity_error_rate(["a"], ["bcd"]) == 3


def test_error_rate_compares_whole_labels():
    assert activity_error_rate([["chop", "fry", "wash"], [0, 1]], [["chip", "wash"], [1]]) == 3 / 5
