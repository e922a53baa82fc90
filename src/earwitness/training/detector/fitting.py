"""The losses, the optimiser and the schedule with which the network is trained."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from earwitness.training import loop
from earwitness.training.detector.network import Cnn

POSITIVE_WEIGHT, WEIGHT_DECAY, _MOMENTUM = 3.0, 0.1, 0.95
# Muon's learning rate, as a multiple of AdamW's.
_MUON_RATIO = 2.7
_STEPS_PER_EPOCH, _WARM_UP_STEPS, _DECAYING_SHARE = 250, 200, 0.7


class Schedule(NamedTuple):
    steps: int
    rate: float
    seed: int
    device: str


def cross_entropy(logits: Tensor, present: Tensor, absent: Tensor) -> Tensor:
    """A class that is known neither to be present nor to be absent costs nothing."""
    against = functional.softplus(logits)
    return POSITIVE_WEIGHT * present * (against - logits) + absent * against


def timed_loss(outputs: Sequence[Tensor], *labels: Tensor) -> Tensor:
    """The cross-entropy of the frames, and of each whole mixture by its highest frames (softmax pooling)."""
    logits, scores = outputs[0], outputs[0].sigmoid()
    pooled = (scores * (3 * scores.detach()).softmax(1)).sum(1).logit(1e-6)
    return (cross_entropy(pooled, *labels[2:]) + cross_entropy(logits, *labels[:2]).mean(1)).sum(1).mean()


def fit(
    network: Cnn, batch: Callable[[np.random.Generator], list[Tensor]], schedule: Schedule, folder: Path
) -> None:
    """A batch is the input and then the labels. The hidden weights follow Muon, and the others AdamW."""
    steps, device = schedule.steps, loop.start(schedule.seed, schedule.device)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    groups = loop.decay_groups(network, WEIGHT_DECAY)
    optimiser, warm_up = torch.optim.AdamW(groups, schedule.rate, fused=True), min(_WARM_UP_STEPS, steps / 10)
    optimiser.register_step_pre_hook(partial(muon_step, network.hidden_weights()))
    rates = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / warm_up, 1, (1 - step / steps) / _DECAYING_SHARE)
    )
    # bfloat16 is twice as fast where the processor has it, and far slower where it has not.
    native = {"cpu": torch.cpu._is_avx512_bf16_supported, "cuda": torch.cuda.is_bf16_supported}

    def loss(drawn: list[Tensor], _: float) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=native.get(device.type, bool)()):
            outputs = network(drawn[0])
        return timed_loss(outputs, *drawn[1:])

    epochs = max(1, steps // _STEPS_PER_EPOCH)
    plan = loop.Plan(
        epochs=epochs, steps_per_epoch=steps // epochs, seed=schedule.seed, device=str(device), clip_norm=10
    )
    loop.fit(network, optimiser, lambda rng: map(batch, repeat(rng)), loss, plan, folder, schedule=rates)
    network.cpu()


@torch.no_grad()
def muon_step(weights: Sequence[Tensor], adam: torch.optim.Optimizer, *_: Any) -> None:
    """Muon (Jordan et al., 2024), as a hook before AdamW's step.

    PyTorch's own works in bfloat16, and takes ten seconds a step on a processor without it.
    """
    rate = _MUON_RATIO * adam.param_groups[0]["lr"]
    for weight in weights:
        # AdamW skips a weight that has no gradient, but saves its state, which must have a step.
        gradient, weight.grad = weight.grad.flatten(1), None  # type: ignore[union-attr]
        state = adam.state.setdefault(weight, {"step": torch.zeros(()), "mean": torch.zeros_like(gradient)})
        update = _orthogonalised(gradient.lerp(state["mean"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM))
        # At this size, an update's root mean square is about that of AdamW's.
        size = 0.2 * max(update.shape) ** 0.5
        weight.mul_(1 - rate * WEIGHT_DECAY).sub_(update.view(weight.shape), alpha=rate * size)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Brings the singular values near 1 by Newton-Schulz steps, taken on the small Gram matrix."""
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    gram = matrix @ matrix.T
    total = identity = torch.eye(len(gram), device=gram.device)
    for _ in range(5):
        factor = 3.4445 * identity - 4.775 * gram + 2.0315 * gram @ gram
        total, gram = factor @ total, factor @ gram @ factor
    return total @ matrix
