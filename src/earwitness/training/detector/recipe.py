"""`earwitness train detector`: one head per fold, calibrated on what each did not see, then averaged."""

import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from earwitness.events.description import DESCRIPTION_FILE, NETWORK_FILE, Description
from earwitness.events.encoder import Encoder
from earwitness.files import write_text
from earwitness.models.detector_head import Committee, DetectorHead
from earwitness.training import checkpoints
from earwitness.training.detector.batches import Batcher
from earwitness.training.detector.calibration import Trials, calibrate
from earwitness.training.detector.corpus import FOLDS, Corpus, Example
from earwitness.training.detector.export import export_int8
from earwitness.training.detector.heads import Pool, Recipe, logits_of, train_head
from earwitness.training.detector.labels import knowledge

# Of each batch: single sounds, real mixtures, rendered mixtures.
BATCH = 20, 12, 24
# In calibration. Real mixtures are scarce, and are what users bring.
CLIP_WEIGHT, REAL_WEIGHT, RENDERED_WEIGHT = 0.5, 3.0, 0.3
_KIND = "detector head"


class Training:
    """Features are cached under `work`, and so is each head as it is finished."""

    def __init__(
        self, corpus: Corpus, work: Path, shards: int, recipe: Recipe, seed: int, device: str
    ) -> None:
        self.corpus, self.recipe, self.seed, self.device = corpus, recipe, seed, device
        self.alone = corpus.alone()
        self.rendered = [example for shard in range(shards) for example in corpus.mixtures(shard)]
        self.batcher = Batcher(*knowledge(corpus.recordings), self.alone[::8])
        self._work = work / f"heads-{zlib.crc32(repr((corpus.name, shards, recipe, seed)).encode()):08x}"

    def head(self, fold: int) -> DetectorHead:
        """The head that never sees `fold`."""
        folder = self._work / f"without-fold-{fold}"
        if checkpoints.kind_of(folder) is None:
            seen, real = self.corpus.folds != fold, self.corpus.real
            pools = [
                Pool(self.alone, BATCH[0], self.corpus.balance(seen & ~real)),
                Pool(self.alone, BATCH[1], self.corpus.balance(seen & real)),
                Pool([example for example in self.rendered if example.fold != fold], BATCH[2]),
            ]
            head = train_head(
                pools, self.batcher, self.recipe, folder, seed=self.seed * FOLDS + fold, device=self.device
            )
            checkpoints.save_model(folder, _KIND, {}, head.state_dict())
        head = DetectorHead(Encoder.width, self.batcher.present.shape[1], self.recipe.hidden)
        checkpoints.fill(head, checkpoints.load_model(folder, _KIND)[1], folder)
        return head

    def trials(self, heads: Sequence[DetectorHead]) -> Trials:
        weights = [
            *np.where(self.corpus.real, REAL_WEIGHT, CLIP_WEIGHT),
            *[RENDERED_WEIGHT] * len(self.rendered),
        ]
        rows = [
            (
                logits_of([heads[example.fold]], self.batcher, [example])[0].max(0),
                *self._truth(example) * weight,
            )
            for example, weight in zip([*self.alone, *self.rendered], weights, strict=True)
            if 0 <= example.fold < len(heads)
        ]
        return Trials(*map(np.array, zip(*rows, strict=True)))

    def _truth(self, example: Example) -> np.ndarray:
        """Presence and absence. A recording that every head trained on proves nothing."""
        present, absent = self.batcher.window_labels(example)
        familiar = [row for row, _ in example.parts if self.corpus.folds[row] != example.fold]
        return np.array([present & ~self.batcher.present[familiar].any(0), absent])

    def write(self, heads: Sequence[DetectorHead], trials: Trials, output: Path) -> Description:
        committee = Committee(heads, self.batcher.mean, self.batcher.deviation)
        export_int8(committee, torch.zeros(125, Encoder.width), output / NETWORK_FILE)
        classes = calibrate(trials)
        fingerprint = zlib.crc32((output / NETWORK_FILE).read_bytes() + repr(classes).encode())
        description = Description(name=f"earwitness-{fingerprint:08x}", encoder=Encoder.name, classes=classes)
        write_text(output / DESCRIPTION_FILE, description.model_dump_json(indent=1) + "\n")
        return description


def train_detector(
    data: Path, output: Path, work: Path, *, shards: int, recipe: Recipe, seed: int, device: str
) -> Description:
    training = Training(Corpus(data, work), work, shards, recipe, seed, device)
    heads = [training.head(fold) for fold in range(FOLDS)]
    return training.write(heads, training.trials(heads), output)
