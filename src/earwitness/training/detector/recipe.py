"""`earwitness train detector`: train without the tune rows, calibrate on them, then train on with them."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from earwitness.audio.decode import load
from earwitness.audio.spectra import fine_spectrum
from earwitness.detection.builtin import CNN_FILE, DESCRIPTION_FILE, BuiltInDetector, Description
from earwitness.detection.encoder import FRAME_SAMPLES, levelled
from earwitness.io.machine import WEIGHTS
from earwitness.io.writes import write_text
from earwitness.networks import checkpoints
from earwitness.training import loop
from earwitness.training.detector.calibration import calibrate, uncalibrated
from earwitness.training.detector.corpus import GENERATED, SINGLE, Corpus
from earwitness.training.detector.export import export_cnn
from earwitness.training.detector.fitting import Schedule, fit
from earwitness.training.detector.labels import LABELS
from earwitness.training.detector.mixer import Mixer
from earwitness.training.detector.network import Cnn
from earwitness.training.detector.pretrained import from_detector, from_imagenet

BATCH, STAGE_RATES = 32, (1.2e-3, 4e-4)
_RANGE_RECORDINGS = 200
_OF_VERSION_1 = {"encoder", "picture_share", "context"}


@dataclass(frozen=True)
class Recipe:
    """`init` is a detector whose CNN is fine-tuned."""

    steps: int
    seed: int = 0
    init: Path | None = None
    device: str = "auto"


def first_guesses(corpus: Corpus, folder: Path) -> list[np.ndarray]:
    """The (frames, classes) scores that a detector gives each scene, to time its labels."""
    detector = BuiltInDetector(folder, threads=1)

    def guess(row: int, samples: np.ndarray) -> np.ndarray:
        is_scene = corpus.kinds[row] != SINGLE
        guesses = np.zeros((is_scene * len(samples) // FRAME_SAMPLES, len(LABELS)), np.float16)
        if is_scene:
            scores = np.concatenate([block.scores for block in detector.detect([samples])])
            for sound, column in zip(detector.classes, scores.T, strict=True):
                guesses[:, np.equal(LABELS, sound.label)] = column[:, None]
        return guesses

    return corpus.computed(f"guesses-{zlib.crc32(repr((detector.name, LABELS)).encode()):08x}", guess)


class Training:
    """Two stages, of which the second also sees the tune rows. A stopped run resumes from the cache."""

    def __init__(self, corpus: Corpus, recipe: Recipe) -> None:
        self._corpus, self._recipe, guesses = corpus, recipe, first_guesses(corpus, recipe.init or WEIGHTS)
        self._mixer = lambda stage: Mixer(corpus, guesses, ~corpus.held_out | bool(stage))
        key = zlib.crc32(repr((recipe.steps, recipe.seed, recipe.init, LABELS)).encode())
        self.folder = corpus.cache / f"stages-{key:08x}"

    def export(self, stage: int, folder: Path) -> None:
        some = self._corpus.recordings[:: len(self._corpus.recordings) // _RANGE_RECORDINGS + 1]
        export_cnn(self.cnn(stage), [fine_spectrum(levelled(load(r.path))) for r in some], folder / CNN_FILE)

    def cnn(self, stage: int) -> Cnn:
        if not (path := self.folder / f"cnn-{stage}" / "weights.safetensors").exists():
            state = self._fit_cnn(stage, path.parent)
            checkpoints.write_tensors(path, {key: tensor.contiguous() for key, tensor in state.items()})
        checkpoints.fill(network := Cnn(len(LABELS)), checkpoints.read_tensors(path)[0], path)
        return network

    def _fit_cnn(self, stage: int, folder: Path) -> dict[str, Tensor]:
        recipe, mixer = self._recipe, self._mixer(stage)

        def batch(rng: np.random.Generator, size: int = BATCH) -> list[Tensor]:
            parts = zip(*(mixer.mix(rng) for _ in range(size)), strict=True)
            return [torch.from_numpy(np.array(part, np.float32)) for part in parts]

        loop.start(recipe.seed, recipe.device)
        powers = batch(np.random.default_rng(recipe.seed), 128)[0]
        cnn = self.cnn(0) if stage else from_detector(recipe.init, powers) if recipe.init else from_imagenet()
        steps = max(recipe.steps // (6 if stage else 1), 1)
        fit(cnn, batch, Schedule(steps, STAGE_RATES[stage], recipe.seed + stage, recipe.device), folder)
        return cnn.state_dict()


def train_detector(corpus: Corpus, recipe: Recipe, output: Path) -> Description:
    training = Training(corpus, recipe)
    description = Description(name="", classes=uncalibrated())
    training.export(0, training.folder)
    write_text(training.folder / DESCRIPTION_FILE, description.model_dump_json())
    first, rows = (
        BuiltInDetector(training.folder),
        np.flatnonzero(corpus.held_out & (corpus.kinds != GENERATED)),
    )
    peaks = np.array([first.analyse(load(corpus.recordings[row].path))[0].max(0) for row in rows])
    classes = calibrate(peaks, corpus.present[rows], corpus.absent[rows] > 0, corpus.kinds[rows] != SINGLE)
    training.export(1, output)
    weights = (output / CNN_FILE).read_bytes()
    description.name, description.classes = (
        f"earwitness-{zlib.crc32(weights + repr(classes).encode()):08x}",
        classes,
    )
    write_text(output / DESCRIPTION_FILE, description.model_dump_json(indent=1, exclude=_OF_VERSION_1) + "\n")
    return description
