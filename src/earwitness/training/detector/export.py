"""PyTorch networks to int8 ONNX."""

import tempfile
import warnings
from pathlib import Path

import onnx
import onnxruntime
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import Tensor, nn

from earwitness.files import atomic_path
from earwitness.models.whisper_layers import WhisperLayers

WHISPER = "openai/whisper-base"


def export_int8(model: nn.Module, example: Tensor, path: Path, *, exact_products: int = 0) -> None:
    """The first axis of the input is free. The first `exact_products` matrix products stay float."""
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's remarks are nothing that a user can act on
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
        products = [node.name for node in onnx.load(folded).graph.node if node.op_type == "MatMul"]
        with atomic_path(path) as partial:
            quantize_dynamic(
                folded,
                partial,
                op_types_to_quantize=["MatMul"],
                nodes_to_exclude=products[:exact_products],
                weight_type=QuantType.QInt8,
                per_channel=True,
                # Full 8-bit weights overflow on x86 processors without VNNI.
                reduce_range=True,
                extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
            )


def whisper_layers(name: str = WHISPER) -> WhisperLayers:
    from transformers import WhisperFeatureExtractor, WhisperModel

    whisper = WhisperModel.from_pretrained(name, dtype=torch.float32).encoder
    return WhisperLayers(whisper, torch.tensor(WhisperFeatureExtractor().mel_filters, dtype=torch.float32))


def export_encoder(path: Path) -> None:
    # The mel filters see 80 dB of range, more than int8 holds.
    export_int8(whisper_layers(), torch.rand(1000, 201), path, exact_products=1)
