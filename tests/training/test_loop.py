import json
from dataclasses import replace

import pytest

torch = pytest.importorskip("torch")

from earwitness.errors import EarwitnessError, UsageError
from earwitness.networks import checkpoints
from earwitness.training import loop

INPUTS = torch.linspace(-1, 1, 24).reshape(12, 2)
PLAN = loop.Plan(epochs=4, steps_per_epoch=3, device="cpu", clip_norm=1, ema_decay=0.5, average_from_epoch=2)


def train(folder, plan=PLAN, stop_at=2.0, validate=None):
    loop.start(plan.seed, plan.device)
    model = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: 0.9**step)
    steps = []

    def batches(rng):
        return map(torch.stack, loop.shuffled_batches(INPUTS, 4, rng))

    def loss(batch, done):
        if done >= stop_at:
            raise KeyboardInterrupt
        steps.append(done)
        return (model(batch) - batch[:, :1]).square().mean()

    history = loop.fit(model, optimiser, batches, loss, plan, folder, schedule=schedule, validate=validate)
    return model, history, steps


def test_a_resumed_run_equals_one_that_never_stopped(tmp_path):
    _, whole, _ = train(tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, replace(PLAN, save_every_seconds=0), stop_at=0.6)
    with pytest.raises(EarwitnessError, match="other data or settings"):
        train(tmp_path, replace(PLAN, recipe="more data"))
    _, resumed, steps = train(tmp_path)
    assert steps[0] == 0.5
    assert resumed.losses == whole.losses
    assert whole.losses[-1] < whole.losses[0]
    torch.testing.assert_close([resumed.best, resumed.average], [whole.best, whole.average], rtol=0, atol=0)
    assert {path.name for path in tmp_path.iterdir()} == {"whole", "loss.csv", "loss.png"}


def test_the_best_epoch_is_kept(tmp_path):
    outputs = []

    def validate(model, epoch):
        outputs.append(model(INPUTS))
        return [1, 3, 2, 0][epoch - 1]

    model, history, _ = train(tmp_path, validate=validate)
    assert history.scores == [1, 3, 2, 0]
    assert torch.equal(model(INPUTS), outputs[1])
    assert not torch.equal(outputs[1], outputs[3])


def test_training_stops_when_its_patience_runs_out(tmp_path):
    plan = replace(PLAN, epochs=9, patience=2)
    _, history, _ = train(tmp_path, plan, validate=lambda _, epoch: -abs(epoch - 3))
    assert history.scores == [-2, -1, 0, -1, -2]
    assert (tmp_path / "loss.csv").read_text().splitlines()[-1] == f"5,{history.losses[-1]},-2"


def test_an_unknown_device_is_a_usage_error():
    with pytest.raises(UsageError, match="no device abacus"):
        loop.start(0, "abacus")


def test_a_saved_model_comes_back_unless_it_is_newer_or_of_another_kind(tmp_path):
    weights = torch.nn.Linear(2, 3).state_dict()
    assert checkpoints.stored_kind(tmp_path) is None
    checkpoints.save_model(tmp_path, "toy", {"width": 3}, weights)
    config, loaded = checkpoints.load_model(tmp_path, "toy")
    assert config == {"width": 3}
    torch.testing.assert_close(loaded, dict(weights))
    with pytest.raises(EarwitnessError, match=r"weight is \[3, 2\], not \[4, 2\]"):
        checkpoints.fill(torch.nn.Linear(2, 4), loaded, tmp_path)
    with pytest.raises(EarwitnessError, match="holds a toy model"):
        checkpoints.load_model(tmp_path, "captioner")
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(EarwitnessError, match="needs a newer earwitness"):
        checkpoints.stored_kind(tmp_path)


def test_a_checkpoint_that_holds_objects_is_refused(tmp_path):
    torch.save({"model": torch.nn.Linear(2, 3)}, tmp_path / "object.pth")
    (tmp_path / "text.pth").write_text("<html>Not found</html>")
    for name in ("object.pth", "text.pth"):
        with pytest.raises(EarwitnessError, match="not a checkpoint of plain tensors"):
            checkpoints.read_published(tmp_path / name)
