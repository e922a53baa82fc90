"""One optimiser step and one prediction with each of MultiAct's models at the paper's size, untrained."""

import math

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from earwitness.papers.multiact.slowfast import SlowFast
from earwitness.papers.multiact.training import presets
from earwitness.papers.multiact.training.recipes import RECIPES, Experiment, Options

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
    monkeypatch.setitem(presets.PAPER["caption"], "bart", BART_BASE)  # its sizes, without the download
    monkeypatch.setitem(presets.PAPER["caption"], "most_tokens", 4)
    task, recordings = experiment.task(recipe, 2), experiment.recordings
    model = task.begin(recordings)
    for stage in task.stages(model, recordings):
        loss = stage.loss(next(iter(stage.batches(np.random.default_rng(0)))))
        loss.backward()
        moving = next(
            weight for weight in model.parameters() if weight.grad is not None and weight.grad.any()
        )
        before = moving.detach().clone()
        stage.optimiser.step()
        stage.optimiser.zero_grad()
        assert loss.isfinite() and not torch.equal(before, moving)
    with torch.no_grad():
        assert math.isfinite(stage.validation_score(task.measure(model.eval(), recordings)))
