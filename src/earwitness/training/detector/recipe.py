"""`earwitness train detector`: train without the tune rows, calibrate on them, then train on with them."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch.optim.swa_utils import update_bn

from earwitness.audio.decode import load
from earwitness.audio.spectra import fine_spectrum
from earwitness.detection.builtin import CNN_FILE, DESCRIPTION_FILE, BuiltInDetector, Description
from earwitness.detection.encoder import FRAME_SAMPLES, levelled, open_network
from earwitness.io.writes import write_text
from earwitness.networks import checkpoints
from earwitness.training import loop
from earwitness.training.detector.calibration import calibrate
from earwitness.training.detector.corpus import GENERATED, SINGLE, Corpus
from earwitness.training.detector.export import export_cnn
from earwitness.training.detector.fitting import draw_batch, fit
from earwitness.training.detector.labels import LABELS
from earwitness.training.detector.mixer import Mixer
from earwitness.training.detector.network import Cnn
from earwitness.training.detector.pretrained import from_detector, from_imagenet

RATE, FINE_TUNING_RATE, SECOND_STAGE_RATE = 2e-3, 6e-4, 3e-4
# The share that the starting weights keep in a fine-tuned network.
START_SHARE = 0.4
_STATISTICS_BATCHES, _RANGE_RECORDINGS = 40, 200


@dataclass(frozen=True)
class Recipe:
    """`init` is a detector that times the scenes, and whose CNN is fine-tuned."""

    steps: int
    seed: int = 0
    init: Path | None = None
    device: str = "auto"


def first_guesses(corpus: Corpus, init: Path | None) -> list[np.ndarray]:
    """The (frames, classes) scores that `init` gives each scene; without it, zeros."""
    detector = BuiltInDetector(init, threads=1) if init else None

    def guess(row: int, samples: np.ndarray) -> np.ndarray:
        is_scene = corpus.kinds[row] != SINGLE
        guesses = np.zeros((is_scene * len(samples) // FRAME_SAMPLES, len(LABELS)), np.float16)
        if detector and is_scene:
            scores = np.concatenate([block.scores for block in detector.detect([samples])])
            for sound, column in zip(detector.classes, scores.T, strict=True):
                guesses[:, np.equal(LABELS, sound.label)] = column[:, None]
        return guesses

    key = zlib.crc32(repr((detector and detector.name, LABELS)).encode())
    return corpus.computed(f"guesses-{key:08x}", guess)


class Training:
    """Two stages, of which the second also sees the tune rows. A stopped run resumes from the cache."""

    def __init__(self, corpus: Corpus, recipe: Recipe) -> None:
        self._recipe, guesses = recipe, first_guesses(corpus, recipe.init)
        self._mixers = [Mixer(corpus, guesses, ~corpus.held_out | with_tune) for with_tune in (False, True)]
        key = zlib.crc32(repr((recipe.steps, recipe.seed, recipe.init, LABELS)).encode())
        self._folders = [corpus.cache / f"cnn-{key:08x}{ending}" for ending in ("", "-with-tune")]

    def network(self, stage: int) -> Cnn:
        """A fine-tuned network generalises better once averaged with its start (Wortsman et al., 2022)."""
        network = self._fitted(stage)
        if self._recipe.init:
            for own, first in zip(network.parameters(), self._start().parameters(), strict=True):
                own.data.lerp_(first.data, START_SHARE)
            rng, count = (
                np.random.default_rng(self._recipe.seed),
                min(_STATISTICS_BATCHES, self._recipe.steps),
            )
            update_bn((draw_batch(self._mixers[stage], rng) for _ in range(count)), network)
        return network.eval()

    def _start(self) -> Cnn:
        init, rng = self._recipe.init, np.random.default_rng(self._recipe.seed)
        loop.start(self._recipe.seed, self._recipe.device)
        return from_detector(init, draw_batch(self._mixers[0], rng, 128)[0]) if init else from_imagenet()

    def _fitted(self, stage: int) -> Cnn:
        recipe, path = self._recipe, self._folders[stage] / "weights.safetensors"
        if not path.exists():
            network = self._fitted(0) if stage else self._start()
            # The lowest layers cost the most, and once they are trained they have the least to learn.
            for layer in network.stages.conv1, network.stages.bn1, network.stages.layer1:
                layer.requires_grad_(not (recipe.init or stage))
            steps = recipe.steps // 3 if stage else recipe.steps
            rate = SECOND_STAGE_RATE if stage else FINE_TUNING_RATE if recipe.init else RATE
            fit(network, self._mixers[stage], steps, rate, recipe.seed + stage, recipe.device, path.parent)
            checkpoints.write_tensors(path, {key: t.contiguous() for key, t in network.state_dict().items()})
        checkpoints.fill(network := Cnn(len(LABELS)), checkpoints.read_tensors(path)[0], path)
        return network


def train_detector(corpus: Corpus, recipe: Recipe, output: Path) -> Description:
    def spectrum_of(row: int | np.integer) -> np.ndarray:
        return fine_spectrum(levelled(load(corpus.recordings[row].path)))

    some = list(map(spectrum_of, range(0, len(corpus.kinds), len(corpus.kinds) // _RANGE_RECORDINGS + 1)))
    training = Training(corpus, recipe)
    export_cnn(training.network(0), some, corpus.cache / CNN_FILE)
    first = open_network(corpus.cache / CNN_FILE)
    rows = np.flatnonzero(corpus.held_out & (corpus.kinds != GENERATED))
    peaks = np.array([first.run(None, {"input": spectrum_of(row)})[0].max(0) for row in rows])
    classes = calibrate(peaks, corpus.present[rows], corpus.absent[rows] > 0, corpus.kinds[rows] != SINGLE)
    export_cnn(training.network(1), some, output / CNN_FILE)
    checksum = zlib.crc32((output / CNN_FILE).read_bytes() + repr(classes).encode())
    description = Description(name=f"earwitness-{checksum:08x}", classes=classes)
    text = description.model_dump_json(indent=1, exclude={"encoder", "picture_share", "context"})
    write_text(output / DESCRIPTION_FILE, text + "\n")
    return description
