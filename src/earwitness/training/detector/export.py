"""Exports to ONNX: the encoder, cut out of Whisper, and the trained detector."""

import logging
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static
from torch import Tensor, nn
from torch.nn import functional

from earwitness.io.writes import atomic_path
from earwitness.training.detector.network import MEL_FILTERS, Cnn

WHISPER, LAYERS = "openai/whisper-base", 2
# Full 8-bit weights overflow on x86 processors without VNNI.
_WEIGHTS = {"weight_type": QuantType.QInt8, "per_channel": True, "reduce_range": True}


def _pool(tokens: Tensor, size: int) -> Tensor:
    return tokens.reshape(-1, size, tokens.shape[-1]).mean(1)


def _convolve(tokens: Tensor, conv: nn.Conv1d) -> Tensor:
    """A width-3 convolution as one matrix product, the only form that int8 makes faster."""
    padded, stride = functional.pad(tokens, (0, 0, 1, 1)), conv.stride[0]
    taps = torch.cat([padded[:-2:stride], padded[1:-1:stride], padded[2::stride]], 1)
    return functional.gelu(functional.linear(taps, conv.weight.transpose(1, 2).flatten(1), conv.bias))


def _layer(tokens: Tensor, layer: Any) -> Tensor:
    attention, normed = layer.self_attn, layer.self_attn_layer_norm(tokens)
    query, key, value = (
        projection(normed).reshape(-1, attention.num_heads, attention.head_dim).transpose(0, 1)
        for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    mixed = (query @ key.transpose(1, 2) * attention.scaling).softmax(-1) @ value
    tokens = tokens + attention.out_proj(mixed.transpose(0, 1).flatten(1))
    return tokens + layer.fc2(functional.gelu(layer.fc1(layer.final_layer_norm(tokens))))


class WhisperLayers(nn.Module):
    """`whisper` is Transformers' WhisperEncoder, and `mel_filters` is (201, 80)."""

    def __init__(self, whisper: Any, mel_filters: Tensor) -> None:
        super().__init__()
        self.conv1, self.conv2, self.layers = whisper.conv1, whisper.conv2, whisper.layers[:LAYERS]
        self.positions = nn.Buffer(_pool(whisper.embed_positions.weight.detach()[:1000], 2))
        self.mel_filters = nn.Buffer(mel_filters)

    def forward(self, spectrum: Tensor) -> Tensor:
        """(8 x frames, 201) magnitudes to (frames, 3 x width): the stem's output and each layer's."""
        log_mel = torch.log10((spectrum * spectrum @ self.mel_filters).clamp(min=1e-10))
        log_mel = (torch.maximum(log_mel, log_mel.max() - 8) + 4) / 4
        outputs = [_pool(_convolve(_convolve(log_mel, self.conv1), self.conv2), 2)]
        positions = self.positions[: outputs[0].shape[0]]
        tokens = outputs[0] + positions
        for layer in self.layers:
            tokens = _layer(tokens, layer)
            # Without the positions, the features do not depend on where in the window a sound falls.
            outputs.append(tokens - positions)
        return _pool(torch.cat(outputs, 1), 2)


class _FromSpectrum(nn.Module):
    """A network as it ships: one window's (columns, bins) magnitudes to its logits and features."""

    def __init__(self, network: Cnn) -> None:
        super().__init__()
        self.network, self.filters = network, nn.Buffer(torch.tensor(MEL_FILTERS))

    def forward(self, spectrum: Tensor) -> tuple[Tensor, ...]:
        return tuple(output[0] for output in self.network((spectrum * spectrum @ self.filters)[None]))


def export_cnn(network: Cnn, spectra: Sequence[np.ndarray], path: Path) -> None:
    """Convolutions gain from int8 only with fixed ranges, which are measured on `spectra`."""
    with _traced(_FromSpectrum(network), torch.tensor(max(spectra, key=len))) as traced:
        # The first convolution reads one channel, and is faster in floats.
        layers = [node.name for node in onnx.load(traced).graph.node if "/stages/layer" in node.name]
        quantize_static(
            traced,
            traced,
            SimpleNamespace(get_next=partial(next, ({"input": spectrum} for spectrum in spectra), None)),
            quant_format=QuantFormat.QOperator,
            op_types_to_quantize=["Conv", "Add", "Relu"],
            nodes_to_quantize=layers,
            activation_type=QuantType.QUInt8,
            **_WEIGHTS,
        )
        _quantise_products(traced, path)


def _quantise_products(source: str, path: Path) -> None:
    """All but the first, the mel filters, whose 80 dB of range are more than int8 holds."""
    products = [node.name for node in onnx.load(source).graph.node if node.op_type == "MatMul"]
    with atomic_path(path) as temporary:
        quantize_dynamic(
            source,
            temporary,
            op_types_to_quantize=["MatMul"],
            nodes_to_exclude=products[:1],
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
            **_WEIGHTS,
        )


@contextmanager
def _traced(model: nn.Module, example: Tensor) -> Iterator[str]:
    """A temporary ONNX file of the model in floats."""
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(), ExitStack() as quiet:
        # The remarks of the tracer and the quantiser are nothing that a user can act on.
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        quiet.callback(logging.disable, logging.NOTSET)
        traced, folded = f"{scratch}/traced.onnx", f"{scratch}/folded.onnx"
        torch.onnx.export(
            model.cpu().eval(),
            (example,),
            traced,
            input_names=["input"],
            dynamic_axes={"input": {0: "time"}},
            opset_version=17,
            dynamo=False,
        )
        # Only constant weights are quantised, so their reshaping is folded away first.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = folded
        onnxruntime.InferenceSession(traced, options)
        yield folded


def whisper_layers(name: str = WHISPER) -> WhisperLayers:
    from transformers import WhisperFeatureExtractor, WhisperModel

    whisper = WhisperModel.from_pretrained(name, dtype=torch.float32).encoder
    return WhisperLayers(whisper, torch.tensor(WhisperFeatureExtractor().mel_filters, dtype=torch.float32))


def export_encoder(path: Path) -> None:
    with _traced(whisper_layers(), torch.rand(1000, 201)) as traced:
        _quantise_products(traced, path)
