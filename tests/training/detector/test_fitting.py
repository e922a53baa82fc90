from functools import partial

import pytest

torch = pytest.importorskip("torch")

from earwitness.training.detector.fitting import WEIGHT_DECAY, muon_step


def hooked(weight):
    adam = torch.optim.AdamW([weight], 0.01, fused=True)
    adam.register_step_pre_hook(partial(muon_step, [weight]))
    return adam


def follow(optimiser, weight, gradients):
    for gradient in gradients:
        weight.grad = gradient.reshape(weight.shape).clone()
        optimiser.step()


@pytest.fixture
def gradients():
    torch.manual_seed(0)
    sizes = torch.cat([torch.logspace(0, -2, 14), torch.zeros(2)])  # two filters are dead
    return torch.randn(6, 16, 8, 3, 3) * sizes[:, None, None, None]


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (144, 8, 1, 1)])
def test_filters_move_as_under_pytorchs_muon(gradients, shape):
    ours = torch.nn.Parameter(torch.zeros(shape).to(memory_format=torch.channels_last))
    theirs = torch.nn.Parameter(torch.zeros(shape).flatten(1))
    follow(hooked(ours), ours, gradients)
    follow(torch.optim.Muon([theirs], 0.027, WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"), theirs, gradients)
    assert (ours.flatten(1) - theirs).norm() < 0.05 * theirs.norm()


def test_a_resumed_optimiser_keeps_its_momentum(gradients):
    whole, parted = (torch.nn.Parameter(torch.zeros(gradients.shape[1:])) for _ in range(2))
    follow(hooked(whole), whole, gradients)
    follow(first := hooked(parted), parted, gradients[:3])
    (second := hooked(parted)).load_state_dict(first.state_dict())
    follow(second, parted, gradients[3:])
    assert torch.equal(whole, parted)
