"""`earwitness train detector`: train without the tune rows, calibrate on them, then train on with them."""

import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import cast

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from earwitness.audio.decode import load
from earwitness.audio.spectra import fine_spectrum
from earwitness.detection.builtin import CNN_FILE, DESCRIPTION_FILE, NETWORK_FILE, Description
from earwitness.detection.encoder import Encoder, levelled
from earwitness.io.writes import write_text
from earwitness.networks import checkpoints
from earwitness.training import loop
from earwitness.training.detector.band_mixtures import BandMixer
from earwitness.training.detector.calibration import Trials, calibrate
from earwitness.training.detector.cnn_training import draw_batch, from_detector, from_imagenet, train_cnn
from earwitness.training.detector.corpus import GENERATED, REAL, SINGLE, Corpus, Example
from earwitness.training.detector.export import export_cnn, export_int8
from earwitness.training.detector.fitting import Schedule
from earwitness.training.detector.head import Head, Projection
from earwitness.training.detector.head_training import HeadTrainer
from earwitness.training.detector.labels import LABELS
from earwitness.training.detector.mixtures import WINDOW_FRAMES
from earwitness.training.detector.spectrogram_cnn import SpectrogramCnn

CNN_SHARE = 0.5
HEAD_RATE, CNN_RATE, FINE_TUNING_RATE = 2e-3, 2.5e-3, 1e-3
# Each network has three stages. These are the CNN's shares of sounds that are far behind a voice.
MASKED_SHARES = 0.15, 0.2, 0.2
LAST_STAGE = 2
FIRST_HEAD_STEPS = 500
# A stage of fine-tuning is the mean of so many runs from one start: a model soup (Wortsman et al., 2022).
SOUP_RUNS = 4
_RANGE_RECORDINGS = 200


@dataclass(frozen=True)
class Recipe:
    """`steps` are the head's and `cnn_steps` the CNN's, over all stages and runs.

    `init` is a detector whose CNN is fine-tuned, in place of one trained from ImageNet's weights.
    """

    shards: int
    steps: int
    seed: int = 0
    cnn_steps: int = 12000
    init: Path | None = None


class Training:
    """Only the last stage of each network sees the tune rows. Finished stages are kept under `work`."""

    def __init__(self, corpus: Corpus, work: Path, recipe: Recipe, device: str = "auto") -> None:
        self.corpus, self.recipe, self.device = corpus, recipe, device
        self.alone = corpus.alone()
        self.work = work / f"stages-{zlib.crc32(repr((corpus.name, LABELS, recipe)).encode()):08x}"
        self.runs = SOUP_RUNS if recipe.init else 1
        sample = [example.features[::3] for example in self.alone[:: len(self.alone) // 2000 + 1]]
        self._projection = Projection(_tensor(np.concatenate(sample)))
        self._head_trainer = HeadTrainer(corpus, self._projection)

    @cached_property
    def examples(self) -> list[Example]:
        return self.alone + [e for shard in range(self.recipe.shards) for e in self.corpus.mixtures(shard)]

    def head(self, stage: int) -> Head:
        """After `stage`. The first is short and has no rendered mixtures: it times the scenes for the CNN."""
        seed = self._seed(stage)

        def train() -> Head:
            loop.start(seed, self.device)
            head = self.head(stage - 1) if stage else Head(self._projection, len(LABELS))
            self._head_trainer.extend_to(self.examples if stage else self.alone)
            steps = self.recipe.steps // 2 if stage else min(self.recipe.steps // 4, FIRST_HEAD_STEPS)
            schedule = Schedule(steps, HEAD_RATE, seed, self.device)
            self._head_trainer.train(head, stage == LAST_STAGE, schedule, self.work / f"head-{stage}")
            return head

        return self._kept(Head(self._projection, len(LABELS)), f"head-{stage}", train)

    def cnn(self, stage: int) -> SpectrogramCnn:
        """After `stage`."""
        soup = AveragedModel(SpectrogramCnn(len(LABELS)), use_buffers=True)
        for run in range(self.runs):
            soup.update_parameters(self.cnn_run(stage, run))
        return cast(SpectrogramCnn, soup.module).eval()

    def cnn_run(self, stage: int, run: int) -> SpectrogramCnn:
        seed, init, name = self._seed(stage, run), self.recipe.init, f"cnn-{stage}-{run}"

        def train() -> SpectrogramCnn:
            usable = ~self.corpus.held_out | (stage == LAST_STAGE)
            mixer = BandMixer(self.corpus, self.alone, self.posteriors, usable, MASKED_SHARES[stage])
            loop.start(self._seed(0), self.device)  # all runs start alike
            if stage:
                network = self.cnn(stage - 1)
            elif init:
                network = from_detector(init, draw_batch(mixer, np.random.default_rng(0), 128)[0])
            else:
                network = from_imagenet()
            if init:
                network.stages.freeze_lower()
            steps = max(1, self.recipe.cnn_steps // (len(MASKED_SHARES) * self.runs))
            schedule = Schedule(steps, FINE_TUNING_RATE if init else CNN_RATE, seed, self.device)
            train_cnn(network, mixer, schedule, self.work / name)
            return network

        return self._kept(SpectrogramCnn(len(LABELS)), name, train)

    @cached_property
    def posteriors(self) -> dict[int, np.ndarray]:
        """The first head's (frames, classes) scores for each scene."""
        head, scenes = self.head(0), np.flatnonzero(self.corpus.kinds != SINGLE).tolist()
        with torch.no_grad():
            return {row: expit(head(_tensor(self.alone[row].features)).numpy()) for row in scenes}

    def trials(self) -> Trials:
        """The held-out examples with no generated audio in them, scored before the last stages."""
        head, cnn, rows = self.head(LAST_STAGE - 1), self.cnn(LAST_STAGE - 1), []
        for example in self.examples:
            if example.held_out and all(self.corpus.kinds[row] != GENERATED for row, _ in example.parts):
                with torch.no_grad():
                    logits = head(_tensor(example.features))
                    logits = logits.lerp(cnn.by_frame(_tensor(example.bels))[0], CNN_SHARE)
                present, absent = self.corpus.known.of_window(example.parts)
                absent = np.ceil(absent) if example.kind == REAL else absent
                rows.append((logits.numpy().max(0), present, absent, example.kind))
        return Trials(*map(np.array, zip(*rows, strict=True)))

    def write(self, trials: Trials, output: Path) -> Description:
        corpus = self.corpus
        export_int8(self.head(LAST_STAGE), torch.zeros(WINDOW_FRAMES, Encoder.width), output / NETWORK_FILE)
        some = corpus.recordings[:: len(corpus.recordings) // _RANGE_RECORDINGS + 1]
        spectra = [fine_spectrum(levelled(load(recording.path))) for recording in some]
        export_cnn(self.cnn(LAST_STAGE), spectra, output / CNN_FILE)
        labelled = Counter(compress(corpus.labels, ~corpus.held_out & (corpus.kinds != GENERATED)))
        classes, context = calibrate(trials, corpus.captioned_sets + labelled)
        weights = b"".join((output / name).read_bytes() for name in (NETWORK_FILE, CNN_FILE))
        name = f"earwitness-{zlib.crc32(weights + repr((classes, context)).encode()):08x}"
        description = Description(
            format_version=1,
            name=name,
            encoder=Encoder.name,
            picture_share=CNN_SHARE,
            classes=classes,
            context=context,
        )
        write_text(output / DESCRIPTION_FILE, description.model_dump_json(indent=1) + "\n")
        return description

    def _seed(self, stage: int, run: int = 0) -> int:
        return (self.recipe.seed * (LAST_STAGE + 1) + stage) * SOUP_RUNS + run

    def _kept(self, network: loop.Model, name: str, train: Callable[[], nn.Module]) -> loop.Model:
        """`network` with the weights that are kept under `name`, which are trained if there are none."""
        if not (path := self.work / name / "weights.safetensors").exists():
            checkpoints.write_tensors(path, {key: t.contiguous() for key, t in train().state_dict().items()})
        checkpoints.fill(network, checkpoints.read_tensors(path)[0], path)
        return network.eval()


def _tensor(array: np.ndarray) -> Tensor:
    return torch.tensor(array).float()


def train_detector(
    data: Path, output: Path, work: Path, recipe: Recipe, device: str = "auto", extra: Path | None = None
) -> Description:
    training = Training(Corpus(data, work, extra), work, recipe, device)
    return training.write(training.trials(), output)
