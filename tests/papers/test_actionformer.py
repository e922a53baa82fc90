import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

from earwitness.papers.multiact import detection
from earwitness.papers.multiact.task import padded


def small_model():
    torch.manual_seed(0)
    model = detection.ActionFormer(3, 3, width=16, heads=2, stem=1, levels=3)
    for name, parameter in model.named_parameters():
        if name.endswith(".scale"):
            parameter.data.fill_(0.5)
    return model


@pytest.mark.parametrize("steps", [1, 16, 37])
def test_local_attention_is_full_attention_within_a_band(steps):
    query, key, value = torch.randn(3, 2, steps, 8, generator=torch.Generator().manual_seed(0))
    real = torch.arange(steps) < torch.tensor([[steps], [steps // 2 + 1]])
    band = (torch.arange(steps) - torch.arange(steps)[:, None]).abs() <= 4
    heads = [x.unflatten(2, (2, 4)).transpose(1, 2) for x in (query, key, value)]
    full = torch.nn.functional.scaled_dot_product_attention(*heads, band & real[:, None, None])
    found = detection.local_attention(query, key, value, real[..., None], 2)
    torch.testing.assert_close(found[real], full.transpose(1, 2).flatten(2)[real])


def test_masked_conv_is_a_convolution():
    conv, x = detection.MaskedConv(4, 5), torch.randn(1, 7, 4)
    expected = torch.conv1d(x.mT, conv.weight.unflatten(1, (3, 4)).mT, padding=1).mT
    torch.testing.assert_close(conv(x, torch.ones(1, 7, 1, dtype=bool)), expected)


@pytest.mark.parametrize("steps", [1, 9, 20])
def test_padding_changes_nothing(steps):
    model, short = small_model().eval(), torch.randn(steps, 3)
    alone, batch = model(*padded([short])), model(*padded([short, torch.randn(41, 3)]))
    torch.testing.assert_close(batch.logits[0, batch.real[0]], alone.logits[0, alone.real[0]])
    torch.testing.assert_close(batch.distances[0, batch.real[0]], alone.distances[0, alone.real[0]])


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(1, 300)), max_size=4, unique_by=lambda s: s[1]))
def test_targets_follow_the_papers_rule(spans):
    ranges = {1: (0, 4), 2: (2, 8), 4: (4, 16), 8: (8, 32), 16: (16, 64), 32: (32, 10000)}
    points = [(at, stride) for stride in ranges for at in range(0, 256, stride)]
    rows = [(start / 2, (start + length) / 2, label) for label, (start, length) in enumerate(spans)]
    labels, distances = detection.assign(torch.tensor(rows), *torch.tensor(points).T)
    for (at, stride), label, found in zip(points, labels.tolist(), distances.tolist(), strict=True):
        low, high = ranges[stride]
        fitting = [
            (end - start, own, [(at - start) / stride, (end - at) / stride])
            for start, end, own in rows
            if start < at < end
            and abs(at - (start + end) / 2) < 1.5 * stride
            and low <= max(at - start, end - at) <= high
        ]
        assert [label, found] == list(min(fitting)[1:]) if fitting else label == -1


def test_losses_have_their_textbook_values():
    # [-1, 3] against [-2, 1]: IoU 2/5, centres 1.5 apart.
    loss = detection.diou_loss(torch.tensor([[1.0, 3]]), torch.tensor([[2.0, 1]]))
    assert loss.item() == pytest.approx(1 - 0.4 + (1.5 / 5) ** 2)
    p, y = np.array([0.8, 0.3]), np.array([0.9, 0]) + 0.1 / 3
    entropy, right = -(y * np.log(p) + (1 - y) * np.log(1 - p)), p * y + (1 - p) * (1 - y)
    expected = ((0.25 * y + 0.75 * (1 - y)) * (1 - right) ** 2 * entropy).sum()
    found = detection.focal_loss(torch.tensor(p).logit()[None].float(), torch.tensor([0]))
    assert found.item() == pytest.approx(expected, rel=1e-5)


def test_soft_nms_lowers_only_overlaps_of_one_class():
    rows = np.array([[0, 10, 0, 0.9], [5, 10, 0, 0.8], [0, 10, 1, 0.7], [20, 30, 0, 0.1], [0, 10, 0, 0.002]])
    kept = detection.soft_nms(rows, 10)
    np.testing.assert_allclose(kept, [rows[0], rows[2], [5, 10, 0, 0.8 * np.exp(-0.25 / 0.4)], rows[3]])
    np.testing.assert_allclose(detection.soft_nms(rows, 2), kept[:2])


def test_learns_to_find_segments():
    model, truth = small_model(), torch.tensor([[3.5, 8.5, 0], [14.5, 30.5, 2]])
    features = torch.zeros(36, 3)
    features[4:9, 0] = features[15:31, 2] = 1
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(60):
        optimiser.zero_grad()
        detection.detection_loss(model, *padded([features]), [truth]).backward()
        optimiser.step()
    with torch.no_grad():
        best = detection.find_segments(model.eval(), features)[:2, :3]
    np.testing.assert_allclose(sorted(best.tolist()), truth, atol=1)
