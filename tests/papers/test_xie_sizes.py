"""One optimiser step and one prediction with the models of Xie et al. at the paper's size, untrained."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from earwitness.captioning.beam_search import END
from earwitness.networks.features import Sound
from earwitness.papers.xie2023 import panns
from earwitness.papers.xie2023.captioner import CaptioningModel, Shape, TemporalCaptioner, frozen_cnn14, stack
from earwitness.papers.xie2023.sed import Sed, SedConfig
from earwitness.papers.xie2023.training.captioner_recipe import smoothed_loss
from earwitness.papers.xie2023.training.presets import VARIANTS

SOUND = Sound.of(np.random.default_rng(0).normal(0, 0.1, panns.SAMPLE_RATE).astype(np.float32))


def step_lowers(network, loss):
    """With dropout off, so that the two losses can be compared."""
    optimiser, before = torch.optim.Adam(network.eval().parameters(), 1e-5), loss()
    before.backward()
    optimiser.step()
    return loss() < before


@pytest.fixture(scope="module")
def frozen():
    torch.manual_seed(0)
    labels = [f"class {number}" for number in range(Shape.classes)]
    return frozen_cnn14(panns.Cnn14().state_dict(), ""), Sed(
        SedConfig(labels=labels, ids=[None] * len(labels))
    )


def test_the_detector(frozen):
    sed = frozen[1]
    frames = SOUND.frames(sed.extractor)[None]
    assert step_lowers(sed.network, lambda: -(1 - panns.linear_softmax(sed.network(frames))).log().mean())
    assert sed.scores(SOUND).shape == (25, 447)


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_captioner(frozen, variant):
    network = TemporalCaptioner(Shape(variant=variant))
    model = CaptioningModel(network, [f"w{number}" for number in range(Shape.words)], *frozen)
    clip, targets = model.encode(SOUND), torch.tensor([[7, 8, END]])
    assert step_lowers(network, lambda: smoothed_loss(network(stack([clip]), targets), targets))
    assert set(model.caption(SOUND).split()) <= set(model.words)
