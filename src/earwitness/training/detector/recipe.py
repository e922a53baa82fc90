"""`earwitness train detector`: one member per fold, calibrated on what each did not see, then averaged."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from earwitness.events.description import DESCRIPTION_FILE, NETWORK_FILE, Description
from earwitness.events.encoder import Encoder
from earwitness.events.windows import WINDOW_FRAMES
from earwitness.files import write_text
from earwitness.models.detector import Committee, Member, Summariser
from earwitness.training import checkpoints, loop
from earwitness.training.detector.calibration import Trials, calibrate
from earwitness.training.detector.corpus import FOLDS, Corpus, Example
from earwitness.training.detector.export import export_int8
from earwitness.training.detector.fitting import Schedule
from earwitness.training.detector.frames import train_frame_head
from earwitness.training.detector.labels import LABELS, knowledge
from earwitness.training.detector.textures import Textures, train_texture_head

# Single sounds, real mixtures and rendered mixtures: in each batch, and their weight in calibration.
FRAME_BATCH = 18, 10, 28
TEXTURE_BATCH = 68, 24, 36
TRIAL_WEIGHTS = 0.5, 3.0, 0.3
SINGLE, REAL, RENDERED = range(3)


@dataclass(frozen=True)
class Recipe:
    """`steps` are a frame head's; a texture head takes half as many."""

    shards: int
    steps: int
    seed: int = 0


class Training:
    """Features are cached under `work`, and so is each member as it is finished."""

    def __init__(self, corpus: Corpus, work: Path, recipe: Recipe, device: str = "auto") -> None:
        self.corpus, self.recipe, self.device = corpus, recipe, device
        rendered = [example for shard in range(recipe.shards) for example in corpus.mixtures(shard)]
        self.examples = corpus.alone() + rendered
        self.kinds = np.append(np.where(corpus.real, REAL, SINGLE), [RENDERED] * len(rendered))
        self.known = knowledge(corpus.recordings)
        self._work = work / f"members-{zlib.crc32(repr((corpus.name, recipe)).encode()):08x}"
        sample = [example.features[::4] for example in self.examples[:: len(self.examples) // 2000 + 1]]
        self.summariser = Summariser(torch.tensor(np.concatenate(sample)).float())
        # An eigenvector may point either way, and finished members depend on which.
        if not (path := self._work / "summariser.safetensors").exists():
            checkpoints.write_tensors(path, self.summariser.state_dict())
        checkpoints.fill(self.summariser, checkpoints.read_tensors(path)[0], path)

    def member(self, fold: int) -> Member:
        """The member that never sees `fold`."""
        folder, seed = self._work / f"without-fold-{fold}", self.recipe.seed * FOLDS + fold
        loop.start(seed, self.device)
        member = Member(self.summariser, len(LABELS))
        if not (path := folder / "member.safetensors").exists():
            schedule = Schedule(self.recipe.steps, 2e-3, seed, self.device)
            pools = self._pools(fold, FRAME_BATCH)
            train_frame_head(member.frame, self._projected, pools, self.known, schedule, folder / "frame")
            schedule = Schedule(self.recipe.steps // 2, 3e-3, seed, self.device)
            pools = self._pools(fold, TEXTURE_BATCH)
            train_texture_head(member.texture, self._textures, pools, schedule, folder / "texture")
            checkpoints.write_tensors(path, member.state_dict())
        checkpoints.fill(member, checkpoints.read_tensors(path)[0], path)
        return member

    def out_of_fold(self, members: Sequence[Member]) -> Iterator[tuple[int, np.ndarray]]:
        """The index and the (frames, classes) logits of each example that some member did not see."""
        committees = [Committee(self.summariser, [member]).eval().requires_grad_(False) for member in members]
        for index, example in enumerate(self.examples):
            if 0 <= example.fold < len(members):
                yield index, committees[example.fold](torch.tensor(example.features).float()).numpy()

    def trials(self, out_of_fold: Iterator[tuple[int, np.ndarray]]) -> Trials:
        rows = [
            (logits.max(0), *self._truth(self.examples[index]) * TRIAL_WEIGHTS[self.kinds[index]])
            for index, logits in out_of_fold
        ]
        return Trials(*map(np.array, zip(*rows, strict=True)))

    def write(self, members: Sequence[Member], trials: Trials, output: Path) -> Description:
        window = torch.zeros(WINDOW_FRAMES, Encoder.width)
        export_int8(Committee(self.summariser, members), window, output / NETWORK_FILE)
        classes = calibrate(trials)
        fingerprint = zlib.crc32((output / NETWORK_FILE).read_bytes() + repr(classes).encode())
        description = Description(name=f"earwitness-{fingerprint:08x}", encoder=Encoder.name, classes=classes)
        write_text(output / DESCRIPTION_FILE, description.model_dump_json(indent=1) + "\n")
        return description

    @cached_property
    def _projected(self) -> list[Example]:
        def components(features: np.ndarray) -> np.ndarray:
            standardised = self.summariser.standardised(torch.tensor(features).float())
            return self.summariser.components(standardised).half().numpy()

        return [replace(example, features=components(example.features)) for example in self.examples]

    @cached_property
    def _textures(self) -> Textures:
        return Textures(self.examples, self._projected, self.summariser, self.known)

    def _pools(self, fold: int, counts: Sequence[int]) -> list[tuple[np.ndarray, int]]:
        seen, alone = (
            np.array([example.fold != fold for example in self.examples]),
            len(self.corpus.recordings),
        )
        pools = [(seen & (self.kinds == kind)).astype(float) for kind in (SINGLE, REAL, RENDERED)]
        for weights in pools[:RENDERED]:
            weights[:alone] = self.corpus.balance(weights[:alone] > 0)
        return list(zip(pools, counts, strict=True))

    def _truth(self, example: Example) -> np.ndarray:
        """Presence and absence. A recording that every member trained on proves nothing."""
        present, absent = self.known.of_window(example.parts)
        familiar = [row for row, _ in example.parts if self.corpus.folds[row] != example.fold]
        return np.array([present & ~self.known.present[familiar].any(0), absent])


def train_detector(
    data: Path, output: Path, work: Path, recipe: Recipe, device: str = "auto", extra: Path | None = None
) -> Description:
    training = Training(Corpus(data, work, extra), work, recipe, device)
    members = [training.member(fold) for fold in range(FOLDS)]
    return training.write(members, training.trials(training.out_of_fold(members)), output)
