"""In neither paper: the built-in encoder and detector as feature extractors.

They stand in for the papers' frozen networks in the small presets, which then need no download and no GPU.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch

from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.captioning.temporal import columns
from earwitness.detection.builtin import BuiltInDetector
from earwitness.detection.encoder import Encoder
from earwitness.networks.features import FeatureExtractor, digest

MIDDLE_LAYER = f"{Encoder.name}/layer-1/160-ms"
_LAYER_WIDTH = Encoder.width // 3


@cache
def encoder() -> FeatureExtractor:
    return FeatureExtractor(Encoder.name, SAMPLE_RATE, Encoder.hop_seconds, Encoder.width, Encoder().encode)


def condense(encoded: np.ndarray | torch.Tensor) -> torch.Tensor:
    """The middle one of the encoder's three outputs, at half its frame rate."""
    layer = torch.as_tensor(encoded[:, _LAYER_WIDTH : 2 * _LAYER_WIDTH], dtype=torch.float32)
    return torch.nn.functional.avg_pool1d(layer.T, 2, ceil_mode=True).T


def middle_layer() -> FeatureExtractor:
    hop_seconds = 2 * Encoder.hop_seconds
    return FeatureExtractor(
        MIDDLE_LAYER, SAMPLE_RATE, hop_seconds, _LAYER_WIDTH, lambda x: condense(encoder()(x))
    )


@cache
def detector() -> BuiltInDetector:
    return BuiltInDetector(threads=torch.get_num_threads())


def scores(labels: Sequence[str] = ()) -> FeatureExtractor:
    """The detector's scores: all, or those that a model was trained on, by name."""
    own = [sound.label for sound in detector().classes]
    labels = tuple(labels or own)

    def compute(samples: np.ndarray) -> np.ndarray:
        return columns(np.concatenate([block.scores for block in detector().detect([samples])]), own, labels)

    name = f"{detector().name}/{digest(labels)}"
    return FeatureExtractor(name, SAMPLE_RATE, Encoder.hop_seconds, len(labels), compute, labels=labels)
