"""An Audio Spectrogram Transformer in PyTorch, from a model hub or a folder, as a tagger."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from earwitness.audio.decode import load
from earwitness.audio.pieces import Samples
from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.detection.builtin import BuiltInDetector
from earwitness.detection.taggers.detector import FusedDetector
from earwitness.detection.taggers.families import Family
from earwitness.detection.taggers.network import probabilities
from earwitness.errors import EarwitnessError

ARCHITECTURE = "audio-spectrogram-transformer"


class AstTagger:
    windows, longest_frames, thresholds = Family.windows, Family.longest_frames, Family.thresholds

    def __init__(self, name: str, extractor: Any, model: Any) -> None:
        self.name, self._extractor, self._model = name, extractor, model
        self.class_names: Sequence[str] = [label for _, label in sorted(model.config.id2label.items())]

    def tag(self, samples: np.ndarray) -> np.ndarray:
        if (rate := self._extractor.sampling_rate) != SAMPLE_RATE:
            samples = load(Samples(samples, SAMPLE_RATE), rate)
        logits = self._model(**self._extractor(samples, sampling_rate=rate, return_tensors="pt")).logits[0]
        return probabilities(logits.numpy(), self._model.config.problem_type == "single_label_classification")


def load_ast(name: str) -> FusedDetector:
    """Only Transformers' own AST classes are built, so no code that comes with a model is run."""
    import transformers  # slow, and no other detector needs it

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        settings, _ = transformers.ASTConfig.get_config_dict(name)
        if (kind := settings.get("model_type")) != ARCHITECTURE:
            raise ValueError(f"it is a {kind} model, not an AST" if kind else "no config.json names its kind")
        with warnings.catch_warnings(action="ignore"):  # AST's own mel bank has an empty filter
            extractor = transformers.ASTFeatureExtractor.from_pretrained(name)
        model, report = transformers.ASTForAudioClassification.from_pretrained(
            name, dtype=torch.float32, weights_only=True, output_loading_info=True
        )
        if report["missing_keys"]:
            raise ValueError(f"its weights lack {min(report['missing_keys'])}")
    except Exception as error:  # the hub client, safetensors and torch each raise their own
        where = "" if Path(name).is_dir() else "no such folder, and on the hub: "
        cause = str(error).strip().partition("\n")[0]
        raise EarwitnessError(f"{name}: cannot load this detector: {where}{cause}") from error
    tagger = AstTagger(name, extractor, model.eval().requires_grad_(False))
    return FusedDetector(tagger, BuiltInDetector(threads=torch.get_num_threads()))
