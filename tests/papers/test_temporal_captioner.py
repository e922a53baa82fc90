import pytest

torch = pytest.importorskip("torch")

from earwitness.papers.xie2023.captioner import Clips, Shape, TemporalCaptioner
from earwitness.papers.xie2023.panns import EventNetwork, linear_softmax
from earwitness.papers.xie2023.training.presets import VARIANTS

TARGETS = torch.tensor([[4, 5, 6, 2], [7, 2, 0, 0]])


def toy(variant):
    torch.manual_seed(0)
    shape = Shape(variant=variant, words=9, frame_width=6, classes=3, width=8, layers=2)
    clips = Clips(torch.randn(2, 5, 6), torch.tensor([5, 3]), torch.rand(2, 5, 3), torch.tensor([0, 1]))
    return TemporalCaptioner(shape).eval(), clips


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_reads_only_its_own_guide(variant):
    network, clips = toy(variant)
    plain = network(clips, TARGETS)
    reads_scores = not torch.equal(plain, network(clips._replace(scores=1 - clips.scores), TARGETS))
    reads_tags = not torch.equal(plain, network(clips._replace(tags=clips.tags + 2), TARGETS))
    assert (reads_scores, reads_tags) == (variant in ("cat-prob", "attn-prob"), variant == "temp-tag")


@pytest.mark.parametrize("variant", VARIANTS)
def test_padding_changes_nothing(variant):
    network, clips = toy(variant)
    alone = Clips(clips.frames[1:, :3], clips.lengths[1:], clips.scores[1:, :3], clips.tags[1:])
    torch.testing.assert_close(network(clips, TARGETS)[1:], network(alone, TARGETS[1:]))


def test_scheduled_sampling_feeds_the_models_own_words():
    network, clips = toy("baseline")
    free = network(clips, TARGETS, truth_rate=0)
    torch.testing.assert_close(free, network(clips, free.argmax(dim=2)))
    assert not torch.equal(free, network(clips, TARGETS))


def test_the_detector_gives_a_step_for_four_frames_and_pools_towards_the_loud_ones():
    assert EventNetwork(classes=5)(torch.randn(2, 18, 64)).shape == (2, 4, 5)
    assert linear_softmax(torch.tensor([[0.9], [0.1], [0.0]])).item() == pytest.approx(0.82)
