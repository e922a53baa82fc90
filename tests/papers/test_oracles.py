"""MultiAct's networks against other implementations: Transformers' Conformer, and plain ones written here."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch.nn import functional

from earwitness.papers.multiact.classification import ActivityClassifier
from earwitness.papers.multiact.detection import ActionFormer
from earwitness.papers.multiact.sequence import ConformerLayer
from earwitness.papers.multiact.task import padded


def scrambled(model):
    """No weight is left at a value, such as 0 or 1, that would hide a missing term."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(
                torch.rand_like(tensor) + 0.5 if "running_var" in name else torch.randn_like(tensor) / 2
            )
    return model.double().eval().requires_grad_(False)


def test_a_conformer_layer_is_transformers():
    from transformers.models.wav2vec2_conformer import modeling_wav2vec2_conformer as other

    ours = scrambled(ConformerLayer(8, 2, 5, 0.0))
    ours.convolution.gate[1].bias.zero_()  # theirs has no bias in its pointwise convolutions
    ours.convolution.mix[1].bias.zero_()
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 32}
    config = other.Wav2Vec2ConformerConfig(
        **sizes, conv_depthwise_kernel_size=5, hidden_act="swish", position_embeddings_type=None
    )
    theirs = other.Wav2Vec2ConformerEncoderLayer(config).double().eval().requires_grad_(False)
    attention, conv = theirs.self_attn, theirs.conv_module
    for target, source in [
        (theirs.ffn1_layer_norm, ours.before[0]),
        (theirs.ffn1.intermediate_dense, ours.before[1]),
        (theirs.ffn1.output_dense, ours.before[4]),
        (theirs.ffn2_layer_norm, ours.after[0]),
        (theirs.ffn2.intermediate_dense, ours.after[1]),
        (theirs.ffn2.output_dense, ours.after[4]),
        (theirs.self_attn_layer_norm, ours.attention_norm),
        (attention.linear_out, ours.attention.out_proj),
        (conv.layer_norm, ours.convolution.gate[0]),
        (conv.batch_norm, ours.convolution.norm),
        (theirs.final_layer_norm, ours.norm),
    ]:
        target.load_state_dict(source.state_dict())
    thirds = ours.attention.in_proj_weight.chunk(3), ours.attention.in_proj_bias.chunk(3)
    linears = attention.linear_q, attention.linear_k, attention.linear_v
    for linear, weight, bias in zip(linears, *thirds, strict=True):
        linear.load_state_dict({"weight": weight, "bias": bias})
    conv.pointwise_conv1.weight.copy_(ours.convolution.gate[1].weight[..., None])
    conv.depthwise_conv.weight.copy_(ours.convolution.depthwise[:, None])
    conv.pointwise_conv2.weight.copy_(ours.convolution.mix[1].weight[..., None])
    x = torch.randn(1, 11, 8).double()
    expected = theirs(x)
    expected = expected[0] if isinstance(expected, tuple) else expected
    torch.testing.assert_close(ours(x, torch.ones(1, 11, dtype=bool)), expected)


def plain_actionformer(model, x):
    """The paper's equations on one (steps, width) sequence: real convolutions, and banded attention."""

    def conv(layer, x):
        weight = layer.weight.unflatten(1, (3, -1)).mT
        return functional.conv1d(x.T, weight, layer.bias, padding=1).T

    def stack(layers, x):
        for layer, norm in zip(layers.convs, layers.norms, strict=True):
            x = norm(conv(layer, x)).relu()
        return x

    def block(layer, x):
        options = {"stride": layer.stride, "padding": 1, "groups": x.shape[1]}
        query, key, value = (
            each.mix(functional.conv1d(layer.norm(x).T, each.depthwise.T[:, None], **options).T)
            .unflatten(1, (layer.heads, -1))
            .transpose(0, 1)
            for each in layer.projections
        )
        places = torch.arange(query.shape[1])
        found = functional.scaled_dot_product_attention(
            query, key, value, (places - places[:, None]).abs() <= 4
        )
        skip = functional.max_pool1d(x.T, 3, 2, 1).T if layer.stride == 2 else x
        x = skip + layer.attended[0](found.transpose(0, 1).flatten(1)) * layer.attended[1].scale
        return x + layer.mlp[:4](x) * layer.mlp[4].scale

    x = stack(model.embed, x)
    for layer in model.stem:
        x = block(layer, x)
    levels = [x]
    for layer in model.branch:
        levels.append(block(layer, levels[-1]))
    levels = [norm(level) for norm, level in zip(model.norms, levels, strict=True)]
    logits, distances = (
        [conv(head.last, stack(head.stack, level)) for level in levels]
        for head in (model.classify, model.regress)
    )
    return torch.cat(logits), torch.cat(
        [(s * d).relu() for s, d in zip(model.scales, distances, strict=True)]
    )


def test_actionformer_is_the_papers_equations():
    model = scrambled(ActionFormer(5, 3, width=8, heads=2, stem=2, levels=4))
    x = torch.randn(37, 5).double()
    found = model(*padded([x]))
    logits, distances = plain_actionformer(model, x)
    assert distances.any()
    torch.testing.assert_close(found.logits[found.real], logits)
    torch.testing.assert_close(found.distances[found.real], distances)


def plain_classifier(weights, activity, cross):
    """Atten and CrossAtten in NumPy, with one GRU layer."""

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def softmax(x):
        return np.exp(x) / np.exp(x).sum()

    def gru(name, suffix, rows):
        w_in, w_state, b_in, b_state = (
            weights[f"{name}.gru.{part}_l0{suffix}"]
            for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        state = np.zeros(w_state.shape[1])
        for row in rows:
            given, held = np.split(w_in @ row + b_in, 3), np.split(w_state @ state + b_state, 3)
            reset, update = (1 / (1 + np.exp(-given[gate] - held[gate])) for gate in (0, 1))
            state = (1 - update) * np.tanh(given[2] + reset * held[2]) + update * state
            yield state

    def head(name, rows):
        states = np.hstack([list(gru(name, "", rows)), list(gru(name, "_reverse", rows[::-1]))[::-1]])
        pooled = softmax(linear(f"{name}.weigh.2", np.tanh(linear(f"{name}.weigh.0", states)))[:, 0]) @ states
        hidden = linear(f"{name}.embed.0", pooled)
        embedding = linear(f"{name}.embed.2", np.where(hidden > 0, hidden, np.expm1(hidden)))
        return embedding, linear(f"{name}.classify.1", embedding)

    vectors, logits = [], []
    for events in (linear("event", events) for events in activity):
        embedding, own = head("subactivity_head", events)
        vector = linear("narrow", embedding)
        if cross:
            shares = softmax(linear("cross.key", events) @ linear("cross.query", vector) / len(vector) ** 0.5)
            vector = vector + shares @ linear("cross.value", events)
            vector = (vector - vector.mean()) / np.sqrt(vector.var() + 1e-5)
            vector = vector * weights["cross.norm.weight"] + weights["cross.norm.bias"]
        vectors.append(vector)
        logits.append(own)
    return np.array(logits), head("activity_head", np.array(vectors))[1]


@pytest.mark.parametrize("cross", [False, True])
def test_the_attention_heads_are_the_papers_equations(cross):
    model = scrambled(ActivityClassifier(5, 4, 3, cross=cross, width=6, layers=1))
    activity = [torch.randn(count, 5).double() for count in (3, 1, 4)]
    weights = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    expected = plain_classifier(weights, [events.numpy() for events in activity], cross)
    parts, whole = model([activity])
    np.testing.assert_allclose(parts, expected[0])
    np.testing.assert_allclose(whole[0], expected[1])
