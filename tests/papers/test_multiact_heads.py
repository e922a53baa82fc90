import pytest

torch = pytest.importorskip("torch")

from earwitness.papers.multiact.captioning import DualBart, untrained_bart
from earwitness.papers.multiact.classification import MAP_SIZES, ActivityClassifier
from earwitness.papers.multiact.sequence import ConformerCTC
from earwitness.papers.multiact.task import padded


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def conformer():
    return ConformerCTC(3, 3, width=16, layers=1, heads=2, kernel=5, dropout=0.0)


def learn(model, loss, steps):
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
    model.eval()


@pytest.mark.parametrize(("cross", "inputs"), [(False, 5), (True, 5), (True, sum(MAP_SIZES))])
def test_an_activity_is_classified_alike_alone_and_in_a_batch(cross, inputs):
    model = ActivityClassifier(inputs, 12, 3, cross=cross, width=4, layers=2).eval()
    first, second = ([torch.randn(count, inputs) for count in counts] for counts in ([1, 3], [6, 2, 1]))
    (steps, whole), (own_steps, own_whole) = model([first, second]), model([first])
    assert (steps.shape, whole.shape) == ((5, 12), (2, 3))
    torch.testing.assert_close(steps[:2], own_steps)
    torch.testing.assert_close(whole[:1], own_whole)


def test_padding_enters_neither_the_conformers_output_nor_its_batch_statistics():
    model, (features, real) = conformer().train(), padded([torch.randn(4, 3), torch.randn(9, 3)])
    longer = torch.cat([features, torch.randn(2, 6, 3)], 1), torch.nn.functional.pad(real, (0, 6))
    torch.testing.assert_close(model(*longer)[longer[1]], model(features, real)[real])


def test_the_conformer_learns_an_order():
    model, orders = conformer(), [[0, 1], [2, 0], [1, 2], [1, 0], [0, 2], [2, 1]]
    batch = [torch.eye(3)[order].repeat_interleave(4, 0) for order in orders]
    learn(model, lambda: model.loss(list(zip(batch, orders, strict=True))), 80)
    assert [[label for label, *_ in model.decode(features, 700)] for features in batch] == orders


def test_sliding_windows_are_joined_end_to_end_as_in_the_paper():
    model = conformer()
    model.forward = lambda features, real: features.log()
    features = torch.eye(4)[[1, 0, 1, 2, 3, 0, 0, 1]]
    assert [label for label, *_ in model.decode(features, 700)] == [0, 1, 2, 0]
    # Windows 1 0 1 2, then 1 2 3 0, then 3 0 0 1: what two of them hear is said twice.
    assert [label for label, *_ in model.decode(features, 4)] == [0, 1, 0, 1, 2, 0]


def captioner(texts, positions):
    bart, tokenizer = untrained_bart({"width": 32, "layers": 1, "heads": 2}, texts)
    return DualBart(bart, 2, layers=1, heads=2, feed_forward=32, positions=positions), tokenizer


@pytest.mark.parametrize("positions", [True, False])
def test_only_positions_let_the_captioner_hear_order(positions):
    model, features = captioner(["a b"], positions)[0].eval(), torch.randn(6, 2)
    for parameter in model.bart.parameters():
        parameter.data.normal_(0, 0.3)
    target = torch.tensor([[0, 4, 5, 2]])
    forwards, backwards = (model([x], None, target).item() for x in (features, features.flip(0)))
    assert (abs(forwards - backwards) > 1e-5) == positions


def test_the_captioner_reads_both_the_cue_and_the_audio():
    texts = [f"{first}, then {second}." for first in ("Chop", "Wash") for second in ("fry", "stir")]
    model, tokenizer = captioner(texts, True)
    model.bart.model.decoder.dropout = 0
    target = torch.tensor([tokenizer.encode(text).ids for text in texts])
    inputs = torch.eye(2)[[0, 1, 0, 1], None] * 4, target[:, :2]
    learn(model, lambda: model(*inputs, target), 100)
    assert tokenizer.decode_batch(model.generate(*inputs, most_tokens=8).tolist()) == texts
