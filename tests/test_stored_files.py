"""What users stored with the first release still opens. It wrote tests/fixtures/v1: never remake that."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import earwitness
from earwitness.audio.decode import load
from earwitness.captioning.outline import Outline
from earwitness.captioning.passages import Passage
from earwitness.captioning.rules import Evidence
from earwitness.detection.encoder import Encoder
from earwitness.detection.frames import Frames
from earwitness.loading import load_captioner
from earwitness.ontology.taxonomy import read_taxonomy
from tests.commands import describe

STORED = Path(__file__).parent / "fixtures" / "v1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def holds(found, stored):
    """Whether all that was stored is there. Later releases add fields."""
    if isinstance(stored, dict):
        return all(holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == stored


@pytest.mark.parametrize("name", ["yard.ogg.json", "shed.wav.json"])
def test_a_timeline_opens_whole(name):
    assert holds(earwitness.describe(STORED / name).model_dump(), json.loads((STORED / name).read_text()))


def test_taught_sounds_are_still_heard():
    seconds = np.arange(9600) / 16000
    warble = 0.3 * np.sin(2 * np.pi * 1550 * seconds + 30 * np.sin(2 * np.pi * 12 * seconds))
    timeline = earwitness.describe(np.pad(warble, 2400), sample_rate=16000, sounds=STORED / "warble.sounds")
    assert [event.label for event in timeline.events] == ["warble"]


@pytest.mark.parametrize("name", ["detector", "sed"])
def test_a_detector_gives_its_scores(name, example):
    if name == "sed":
        pytest.importorskip("torch")
    table = describe(example, "--detector", STORED / name, "--end", 10, "-f", "scores").stdout
    scores = np.loadtxt(io.StringIO(table), skiprows=1)[:, 2:]
    assert scores.mean(axis=0) == pytest.approx(EXPECTED[name], abs=0.01)


def test_a_narrator_keeps_its_wording(tmp_path):
    (tmp_path / "a.tsv").write_text("onset\toffset\tevent_label\n0\t9\twind\n2\t4\tman speaking\n")
    timeline = earwitness.describe(events=tmp_path / "a.tsv", captioner=STORED / "narrator")
    assert [caption.text for caption in timeline.captions] == ["An adult male talks as wind blows."]


def test_a_temporal_captioner_keeps_its_words(example):
    pytest.importorskip("torch")
    # The first passage that the first release found from 14 s on: 14.96 to 20.96 s, in frames of 80 ms.
    features = Encoder().encode(load(example, start=14))[12:87]
    evidence = Evidence(Frames(14.96, 20.96, 0.08, np.zeros((75, 0)), np.ones(75, bool), features))
    passage = Passage(14.96, 20.96, Outline())
    assert load_captioner(str(STORED / "captioner")).caption(passage, evidence, None) == EXPECTED["captioner"]
    assert (
        earwitness.describe(example, captioner=STORED / "captioner", start=14).captions[0].text[:4] == "A a "
    )


@pytest.mark.parametrize("name", ["hierarchy", "multiact"])
def test_a_hierarchy_finds_the_same(name):
    if name == "multiact":
        pytest.importorskip("torch")
    timeline = earwitness.describe(events=STORED / "shed.tsv", hierarchy=STORED / name)
    found = [[span.label, span.start, span.end] for span in (*timeline.subactivities, *timeline.activities)]
    assert found == [pytest.approx(row, abs=0.3) for row in EXPECTED[name]]
    if name == "multiact":
        assert [activity.caption for activity in timeline.activities] == EXPECTED["multiact_captions"]


def test_a_hierarchy_on_the_first_detectors_scores_still_runs(example):
    pytest.importorskip("torch")
    timeline = earwitness.describe(example, hierarchy=STORED / "multiact-scores")
    assert [(span.start, span.end) for span in timeline.subactivities] == [(0, 22)]


def test_a_taxonomy_opens():
    taxonomy = read_taxonomy(STORED / "taxonomy.toml")
    assert taxonomy.names("subactivities") == ["Saw", "Nail", "Sweep", "Rinse"]
    assert taxonomy.activities[1].phrase == "the tidying"


def test_interrupted_training_goes_on(tmp_path):
    torch = pytest.importorskip("torch")
    from earwitness.training import loop

    shutil.copytree(STORED / "interrupted", tmp_path / "run")
    model = torch.nn.Linear(2, 1)
    result = loop.fit(
        model,
        torch.optim.Adam(model.parameters(), 0.1),
        lambda _: [torch.ones(1, 2)] * 2,
        lambda batch, _: model(batch).square().mean(),
        loop.Plan(epochs=4, steps_per_epoch=2),
        tmp_path / "run",
    )
    assert result.losses == pytest.approx(EXPECTED["losses"], rel=1e-4)
