"""One optimiser step and one prediction with each of MultiAct's models at the paper's size, untrained."""

import math

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from earwitness.papers.multiact.corpus import PRESETS, Options
from earwitness.papers.multiact.experiment import RECIPES, Experiment
from earwitness.papers.multiact.slowfast import SlowFast

BART_BASE = {"width": 768, "layers": 6, "heads": 12}


@pytest.fixture(scope="module")
def experiment(make_workshop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    data = make_workshop(folder / "data", 0.6, audio=True, train=1)
    torch.manual_seed(0)
    torch.save({"model_state": SlowFast().state_dict()}, checkpoint := folder / "asf.pyth")
    paths = {"output": folder / "out", "cache": folder / "cache", "audio": data, "slowfast": checkpoint}
    return Experiment(Options(data=data, features="slowfast", device="cpu", **paths))


@pytest.mark.parametrize("recipe", [name for name in RECIPES if name != "summary"])  # the same as caption
def test_a_step_and_a_prediction(experiment, recipe, monkeypatch):
    assert experiment.options.preset == "paper"
    monkeypatch.setitem(PRESETS["paper"]["caption"], "bart", BART_BASE)  # its sizes, without the download
    monkeypatch.setitem(PRESETS["paper"]["caption"], "most_tokens", 4)
    task = RECIPES[recipe](source=experiment.source, **experiment.options.settings(recipe, 2))
    recordings = experiment.recordings
    model = task.model = task.begin(recordings)
    for stage in task.stages(recordings):
        loss = stage.loss(*next(iter(stage.batches(np.random.default_rng(0)))))
        loss.backward()
        moving = next(
            weight for weight in model.parameters() if weight.grad is not None and weight.grad.any()
        )
        before = moving.detach().clone()
        stage.optimiser.step()
        stage.optimiser.zero_grad()
        assert loss.isfinite() and not torch.equal(before, moving)
    model.eval()
    with torch.no_grad():
        assert math.isfinite(stage.validation_score(task.measure(recordings)))
