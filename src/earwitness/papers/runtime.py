"""The papers' models, and AST in PyTorch, as the detector, captioner or hierarchy of `describe`."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from earwitness.audio.decode import load
from earwitness.audio.pieces import Samples
from earwitness.audio.spectra import SAMPLE_RATE
from earwitness.audio.windows import windows
from earwitness.captioning.passages import Passage
from earwitness.captioning.rules import Evidence, RuleNarrator
from earwitness.captioning.temporal import columns
from earwitness.detection.audibility import audible_frames
from earwitness.detection.encoder import FILE_WINDOWS, LIVE_WINDOWS
from earwitness.detection.frames import Detector, Frames
from earwitness.detection.taggers.detector import FusedDetector
from earwitness.detection.taggers.network import Family, probabilities
from earwitness.errors import EarwitnessError
from earwitness.io.machine import usable_cores
from earwitness.networks.features import Sound
from earwitness.ontology.audioset import audioset_classes
from earwitness.ontology.classes import SoundClass, ancestors, known_classes
from earwitness.ontology.phrases import sentence
from earwitness.papers import stand_ins
from earwitness.papers.multiact.runtime import TrainedHierarchy
from earwitness.papers.xie2023 import published
from earwitness.papers.xie2023.captioner import CaptioningModel
from earwitness.papers.xie2023.sed import Sed
from earwitness.papers.xie2023.tags import HIGH, LOW

_FRAME_SECONDS = 0.08  # the unit in which windows are cut and silence is detected
_TAGGER_LOW, _TAGGER_HIGH = 0.15, 0.3  # a tagger's scores seldom reach the paper's thresholds
_AST_TYPE = "audio-spectrogram-transformer"


class PaperDetector:
    def __init__(self, name: str, model: Sed | published.Tagger) -> None:
        self.name, self.sample_rate, self._model = name, model.extractor.sample_rate, model
        self.classes: Sequence[SoundClass]
        if isinstance(model, published.Tagger):
            self.classes = audioset_classes(list(model.names.values()), _TAGGER_LOW, _TAGGER_HIGH)
        else:
            ids = {sound.label: sound.audioset_id for sound in known_classes()}
            names = [ids.get(label) or label for label in model.config.labels]
            # Strong labels give "bark" without "dog", so a child class must be reported under its own name.
            sounds = audioset_classes(names, LOW, HIGH)
            self.classes = [replace(one, told=one.told or bool(ancestors(one.label))) for one in sounds]

    def detect(
        self, blocks: Iterable[np.ndarray], *, start: float = 0.0, live: bool = False
    ) -> Iterator[Frames]:
        rate, size = self.sample_rate, round(_FRAME_SECONDS * self.sample_rate)
        hop_seconds = min(_FRAME_SECONDS, self._model.hop_seconds)
        hop = round(hop_seconds * rate)
        for window in windows(blocks, size, LIVE_WINDOWS if live else FILE_WINDOWS):
            samples = np.pad(window.samples, (0, -len(window.samples) % size))
            middles = window.kept.start * size + np.arange(0, window.last - window.first, hop) + hop // 2
            audible = audible_frames(samples.reshape(-1, size))[middles // size]
            scores = np.zeros((len(middles), len(self.classes)), np.float32)
            if audible.any():
                steps = self._model.scores(Sound.of(samples)).numpy()
                scores = steps.take(middles // round(self._model.hop_seconds * rate), axis=0, mode="clip")
            span = start + window.first / rate, start + window.last / rate
            yield Frames(*span, hop_seconds, scores * audible[:, None], audible)


class PaperCaptioner:
    """It reads the audio of each passage, so it may name a sound that the timeline's events lack."""

    def __init__(self, name: str, model: CaptioningModel) -> None:
        self.name, self._model, self.reads_frames = name, model, True

    def caption(self, passage: Passage, evidence: Evidence, tag: int | None) -> str:
        sound = self._sound(evidence)
        found = self._model.sed.tag(sound) if self._model.sed else passage.tag
        # As in the released model, a user may lower the detector's tag but not raise it.
        words = self._model.caption(sound, found if tag is None else min(tag, found))
        return sentence(words) if words else RuleNarrator().caption(passage, evidence, tag)

    def _sound(self, evidence: Evidence) -> Sound:
        def load(rate: int) -> np.ndarray:
            if evidence.audio is None:
                raise EarwitnessError(f"the captioner {self.name} needs a file, not a pipe or a table")
            return evidence.audio(rate)

        sound, extractor, frames = Sound("", load), self._model.extractor, evidence.frames
        # Only the built-in detector gives features. Another's scores would be on another scale.
        if frames and frames.features is not None and len(frames.features):
            sound = sound.with_frames(stand_ins.MIDDLE_LAYER, stand_ins.condense(frames.features))
            if extractor.labels:
                scores = columns(frames.scores, evidence.labels, extractor.labels)
                sound = sound.with_frames(extractor.name, scores)
        return sound


def load_detector(name: str, threads: int | None = None) -> Detector:
    torch.set_num_threads(threads or usable_cores())
    model = published.load_detector(name)
    return PaperDetector(_shown(name), model) if model else load_ast(name)


def load_captioner(name: str) -> PaperCaptioner:
    return PaperCaptioner(_shown(name), published.load_captioner(name))


load_hierarchy = TrainedHierarchy


def _shown(name: str) -> str:
    return Path(name).resolve().name if Path(name).exists() else name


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
        if (kind := settings.get("model_type")) != _AST_TYPE:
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
    return FusedDetector(tagger, stand_ins.detector())
