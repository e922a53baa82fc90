"""The weights that training starts from: ImageNet's, or those of another detector."""

from functools import partial
from pathlib import Path

import onnx
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from earwitness.detection.builtin import CNN_FILE, read_description
from earwitness.ontology.classes import ancestors
from earwitness.training.detector.labels import LABELS
from earwitness.training.detector.network import Cnn

RESNET = "timm/resnet18.a1_in1k"
# Brings int8 filters to the size of ImageNet's, which the learning rate suits.
_FILTER_UNIT = 0.005


def from_imagenet() -> Cnn:
    network, weights = Cnn(len(LABELS)), load_file(hf_hub_download(RESNET, "model.safetensors"))
    weights["conv1.weight"] = weights["conv1.weight"].sum(1, keepdim=True)  # one channel in place of three
    network.stages.load_state_dict({name: weights[name] for name in network.stages.state_dict()})
    return network


@torch.no_grad()
def from_detector(folder: Path, powers: Tensor) -> Cnn:
    """A detector's int8 CNN in floats. A new class starts as its parent.

    Export folded the batch normalisations into the convolutions; `powers` give them statistics again.
    """
    labels = [entry.label for entry in read_description(folder).classes]
    network, graph = Cnn(len(labels)).eval(), onnx.load(folder / CNN_FILE).graph
    stored = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    network.load_state_dict({name.removeprefix("network."): t for name, t in stored.items()}, strict=False)
    hooks = []
    for node in graph.node:
        path = node.name.removeprefix("/network").split("/")[1:-1]
        if node.op_type == "MatMulInteger":
            weights, scales = stored[node.input[1]], stored[node.input[1].replace("quantized", "scale")]
            network.get_parameter(f"{path[0]}.weight").copy_((weights * scales).T)
        elif node.op_type == "QLinearConv":
            input_scale, weights, scales, bias = (stored[node.input[place]] for place in (1, 3, 4, 8))
            block, name = network.stages.get_submodule(path[2]), path[-1]
            block.get_parameter(f"{name}.weight").copy_(weights * _FILTER_UNIT)
            norm = block.get_submodule(name.replace("conv", "bn").replace(".0", ".1"))
            hook = partial(_as_affine, scales / _FILTER_UNIT, bias * input_scale * scales)
            hooks.append(norm.register_forward_pre_hook(hook))
    network(powers)
    for handle in hooks:
        handle.remove()
    old, network.classify = network.classify, Cnn(len(LABELS)).classify
    for row, label in enumerate(LABELS):
        if known := [labels.index(name) for name in (label, *ancestors(label)) if name in labels]:
            network.classify.weight[row] = old.weight[known[0]]
            network.classify.bias[row] = old.bias[known[0]] - 2 * (label not in labels)
    return network


def _as_affine(gain: Tensor, bias: Tensor, norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
    """Give `norm` the statistics of its inputs, and the parameters with which it only scales and shifts."""
    variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
    state = {"running_mean": mean, "running_var": variance, "bias": gain * mean + bias}
    norm.load_state_dict(state | {"weight": gain * (variance + norm.eps).sqrt()}, strict=False)
