"""The loss and the schedule with which the network is trained."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from earwitness.training import loop
from earwitness.training.detector.mixer import Mixer

BATCH, POSITIVE_WEIGHT = 24, 3.0
_STEPS_PER_EPOCH = 250


def draw_batch(mixer: Mixer, rng: np.random.Generator, size: int = BATCH) -> list[Tensor]:
    mixtures = (mixer.mix(rng) for _ in range(size))
    return [torch.from_numpy(np.array(part, np.float32)) for part in zip(*mixtures, strict=True)]


def loss_of(logits: Tensor, *labels: Tensor) -> Tensor:
    """The cross-entropy of the frames, and of each whole mixture by its highest frames (softmax pooling).

    A class that is known neither to be present nor to be absent costs nothing.
    """
    frame_present, frame_absent, present, absent = labels
    scores, against = logits.sigmoid(), functional.softplus(logits)
    pooled = (scores * (3 * scores.detach()).softmax(1)).sum(1).clamp(1e-6, 1 - 1e-6)
    whole = -POSITIVE_WEIGHT * present * pooled.log() - absent * (-pooled).log1p()
    frames = POSITIVE_WEIGHT * frame_present * (against - logits) + frame_absent * against
    return (whole + frames.mean(1)).sum(1).mean()


def fit(
    network: nn.Module, mixer: Mixer, steps: int, rate: float, seed: int, device: str, folder: Path
) -> None:
    """AdamW over one cycle of the learning rate."""
    epochs = max(1, steps // _STEPS_PER_EPOCH)
    plan = loop.Plan(epochs=epochs, steps_per_epoch=steps // epochs, seed=seed, device=device)
    groups = [
        {"params": [p for p in network.parameters() if (p.ndim > 1) == decays], "weight_decay": 0.1 * decays}
        for decays in (True, False)
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps + 1, pct_start=0.1)

    def batches(rng: np.random.Generator) -> Iterator[list[Tensor]]:
        while True:
            yield draw_batch(mixer, rng)

    def loss(batch: list[Tensor], _: float) -> Tensor:
        # bfloat16 is twice as fast where the processor has it, and far slower where it has not.
        kind = batch[0].device.type
        native = {"cpu": torch.cpu._is_avx512_bf16_supported, "cuda": torch.cuda.is_bf16_supported}
        with torch.autocast(kind, torch.bfloat16, enabled=kind in native and native[kind]()):
            logits = network(batch[0])[0]
        return loss_of(logits, *batch[1:])

    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    loop.fit(network, optimiser, batches, loss, plan, folder, schedule=cycle)
    network.cpu()
