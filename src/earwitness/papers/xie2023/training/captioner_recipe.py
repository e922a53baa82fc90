"""Trains a captioner of Xie et al. on frozen frames, and on a frozen detector's output."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from earwitness.captioning.relations import caption_tag
from earwitness.metrics.captions import caption_scores, tokenise
from earwitness.networks import features
from earwitness.networks.features import FeatureExtractor, Sound
from earwitness.papers.xie2023 import models
from earwitness.papers.xie2023.models import BuiltInSed, CaptioningModel, Sed
from earwitness.papers.xie2023.temporal_captioner import (
    END,
    NO_TAG,
    PAD,
    UNKNOWN,
    Clips,
    Shape,
    TemporalCaptioner,
)
from earwitness.papers.xie2023.training.simulation import ScoreSimulator, with_errors
from earwitness.timeline import Event
from earwitness.training import loop
from earwitness.training.loop import is_trained
from earwitness.training.reporting import announce

_SPECIAL_WORDS = ["<pad>", "<start>", "<end>", "<unk>"]
_CLIPS_IN_MEMORY = 4096

_MOST_DONORS = 5000

Pair = tuple[Sound | None, str]
"""A caption and its audio. For one without, the built-in detector's scores are simulated."""


@dataclass(frozen=True, kw_only=True)
class Pretraining:
    """A first stage on captions alone. The second goes over `rehearsed` of them for each that has audio."""

    epochs: int = 3
    peak_rate: float = 6e-3
    final_rate: float = 1.5e-3
    most_words: int = 1200
    rehearsed: float = 1.5


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are the paper's. Warm-up takes the first fifth of the steps, averaging the last.

    Captions are sorted by length within `sorted_batches` batches, which saves steps on padding.
    """

    width: int = 512
    layers: int = 3
    dropout: float = 0.5
    epochs: int = 25
    batch_size: int = 128
    sorted_batches: int = 1
    peak_rate: float = 5e-4
    final_rate: float = 2e-6
    final_truth_rate: float = 0.7
    seed: int = 0
    device: str = "auto"
    pretraining: Pretraining | None = field(default=None, repr=False)

    def rate(self, done: float) -> float:
        if done < 0.2:
            return self.peak_rate * done / 0.2
        return self.peak_rate * (self.final_rate / self.peak_rate) ** ((done - 0.2) / 0.8)


SMALL = Recipe(
    width=128,
    layers=1,
    dropout=0.1,
    epochs=4,
    batch_size=64,
    sorted_batches=16,
    peak_rate=3e-3,
    final_rate=2e-4,
    pretraining=Pretraining(),
)


@dataclass(frozen=True)
class Captioned:
    """`events` time the sounds, where someone has."""

    name: str
    sound: Sound
    captions: Sequence[str]
    events: Sequence[Event] | None = None


class TrainingData(NamedTuple):
    """What every variant learns from. `texts` are the captions to pretrain on, which need no audio."""

    training: Sequence[Captioned]
    validation: Sequence[Captioned]
    extractor: FeatureExtractor
    sed: Sed | BuiltInSed | None
    texts: Sequence[str] = ()


def smoothed_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy per real token, against 0.9 on the true word and 0.1 spread over the others."""
    words = logits.shape[-1]
    # PyTorch spreads its share over all words, the true one too.
    smoothing = 0.1 * words / (words - 1)
    return cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=PAD, label_smoothing=smoothing)


class Trainer:
    """Trains variants on the same data. They share one pretrained network, which is kept in `folder`."""

    def __init__(self, data_set: TrainingData, recipe: Recipe, folder: Path) -> None:
        self.data_set, self.recipe, self.folder = data_set, recipe, folder
        self._pairs: list[Pair] = [(clip.sound, text) for clip in data_set.training for text in clip.captions]

    def train(self, variant: str, folder: Path) -> CaptioningModel:
        """Leaves the epoch of best validation CIDEr-D in `folder`, and the average in folder/average."""
        recipe, validation = self.recipe, self.data_set.validation
        sed = None if variant == "baseline" else self.data_set.sed
        identity = self._identity(variant, recipe, sed.name if sed else None)
        if is_trained(folder, identity):
            return models.load_captioner(folder, loop.start(recipe.seed, recipe.device))
        captioner, rehearsed = self._untrained(variant, sed), 0
        if recipe.pretraining:
            inherit(captioner.network, self._pretrained.network)
            # Only the built-in detector's probabilities can be simulated.
            if isinstance(sed, BuiltInSed) or not variant.endswith("prob"):
                rehearsed = min(
                    round(recipe.pretraining.rehearsed * len(self._pairs)), len(self.data_set.texts)
                )

        def validate(_: TemporalCaptioner) -> float:
            return caption_scores(caption(captioner, validation), [c.captions for c in validation])["cider_d"]

        history = self._fit(captioner, recipe, self._pairs, rehearsed, folder, identity, validate=validate)
        averaged = TemporalCaptioner(captioner.network.shape)
        averaged.load_state_dict(history.average or history.best)
        replace(captioner, network=averaged).save(folder / "average")
        captioner.save(folder, identity)
        return captioner

    @cached_property
    def _pretrained(self) -> CaptioningModel:
        """Half of the captions start from their tag and half from the start token, to favour neither."""
        stage = self.recipe.pretraining
        assert stage
        recipe = replace(
            self.recipe,
            epochs=stage.epochs,
            peak_rate=stage.peak_rate,
            final_rate=stage.final_rate,
            final_truth_rate=1,
        )
        identity = self._identity("pretrained", recipe, None)
        if is_trained(self.folder, identity):
            return models.load_captioner(self.folder)
        captioner = self._untrained("temp-tag", None)
        self._fit(captioner, recipe, [], len(self.data_set.texts), self.folder, identity, untagged_share=0.5)
        captioner.save(self.folder, identity)
        return captioner

    def _identity(self, name: str, recipe: Recipe, sed: str | None) -> str:
        training, validation, extractor, _, texts = self.data_set
        first_stage = [recipe.pretraining, *texts] if recipe.pretraining else []
        settings = [name, replace(recipe, device=""), extractor.name, sed]
        return features.digest([*settings, *training, None, *validation, *first_stage])

    @cached_property
    def _words(self) -> list[str]:
        stage, texts = self.recipe.pretraining, [text for _, text in self._pairs]
        counts = Counter(word for text in (*texts, *self.data_set.texts) for word in tokenise(text))
        return _SPECIAL_WORDS + sorted(
            word for word, _ in counts.most_common(stage.most_words if stage else None)
        )

    @cached_property
    def _simulator(self) -> ScoreSimulator:
        clips, extractor = self.data_set.training, self.data_set.extractor
        clips = clips[:: math.ceil(len(clips) / _MOST_DONORS)]
        donors = [(models.in_steps(clip.sound.frames(extractor)).numpy(), clip.captions) for clip in clips]
        return ScoreSimulator(extractor.labels, donors)

    def _untrained(self, variant: str, sed: Sed | BuiltInSed | None) -> CaptioningModel:
        recipe, extractor = self.recipe, self.data_set.extractor
        loop.start(recipe.seed, recipe.device)
        shape = Shape(
            variant=variant,
            words=len(self._words),
            frame_width=extractor.width,
            classes=sed.width if sed else 0,
            width=recipe.width,
            layers=recipe.layers,
            dropout=recipe.dropout,
        )
        return CaptioningModel(TemporalCaptioner(shape), self._words, extractor, sed)

    def _fit(
        self,
        captioner: CaptioningModel,
        recipe: Recipe,
        pairs: Sequence[Pair],
        text_count: int,
        folder: Path,
        identity: str,
        *,
        untagged_share: float = 0.0,
        validate: Callable[[TemporalCaptioner], float] | None = None,
    ) -> loop.History:
        """An epoch has all `pairs`, and `text_count` of the captions without audio."""
        network, texts, inputs = captioner.network, self.data_set.texts, self._inputs(captioner)
        ids = {word: index for index, word in enumerate(captioner.words)}

        @cache
        def target(text: str) -> tuple[Tensor, int]:
            return torch.tensor([*(ids.get(word, UNKNOWN) for word in tokenise(text)), END]), caption_tag(
                text
            )

        def epoch(rng: np.random.Generator) -> Iterator[tuple[Clips, Tensor]]:
            drawn = rng.choice(len(texts), text_count, replace=False) if text_count else ()
            for batch in _batches([*pairs, *((None, texts[index]) for index in drawn)], recipe, rng):
                words, own_tags = zip(*(target(text) for _, text in batch), strict=True)
                tags = torch.tensor(own_tags)
                if untagged_share:
                    tags[torch.rand(len(tags)) < untagged_share] = NO_TAG
                yield inputs(batch, rng)._replace(tags=tags), pad_sequence(list(words), True, PAD)

        def loss(batch: tuple[Clips, Tensor], done: float) -> Tensor:
            logits = network(*batch, 1 - done * (1 - recipe.final_truth_rate))
            # A word outside the vocabulary is read but never asked for, or captions would have holes.
            return smoothed_loss(logits, batch[1].masked_fill(batch[1] == UNKNOWN, PAD))

        plan = loop.Plan(
            epochs=recipe.epochs,
            steps_per_epoch=math.ceil((len(pairs) + text_count) / recipe.batch_size),
            clip_norm=0.5,
            average_from_epoch=recipe.epochs - max(1, recipe.epochs // 5) + 1,
            seed=recipe.seed,
            device=recipe.device,
            recipe=identity,
        )
        optimiser = torch.optim.Adam(network.parameters(), lr=1)
        steps = plan.epochs * plan.steps_per_epoch
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: recipe.rate((step + 1) / steps))
        without = f" and {text_count} without" if text_count else ""
        announce(f"{folder}: {len(pairs)} captions with audio{without}, {len(ids)} words")
        return loop.fit(network, optimiser, epoch, loss, plan, folder, schedule=schedule, validate=validate)

    def _inputs(self, captioner: CaptioningModel) -> Callable[[list[Pair], np.random.Generator], Clips]:
        """A function from a batch to what the network reads of it."""
        # Temp-tag learns from each caption's own tag, so it needs no detector until it is validated.
        reads_scores = captioner.network.shape.variant.endswith("prob")
        encode = lru_cache(_CLIPS_IN_MEMORY)(
            (captioner if reads_scores else replace(captioner, sed=None)).encode
        )

        def as_they_are(batch: list[Pair], _: np.random.Generator) -> Clips:
            return models.stack([encode(sound) for sound, _ in batch])

        @lru_cache(_CLIPS_IN_MEMORY)
        def detected(sound: Sound) -> np.ndarray:
            return models.in_steps(sound.frames(captioner.extractor)).numpy()

        def from_scores(batch: list[Pair], rng: np.random.Generator) -> Clips:
            rows = [detected(sound) if sound else self._simulator.scores(text, rng) for sound, text in batch]
            scores = with_errors(torch.from_numpy(np.stack(rows)))
            frames, lengths = models.score_frames(scores), torch.full((len(batch),), models.SCORE_STEPS)
            if reads_scores and isinstance(captioner.sed, Sed):
                scores = as_they_are(batch, rng).scores
            return Clips(frames, lengths, scores, torch.full_like(lengths, NO_TAG))

        return from_scores if captioner.extractor.labels else as_they_are


@torch.no_grad()
def inherit(network: TemporalCaptioner, pretrained: TemporalCaptioner) -> None:
    """Copy the weights that both have. Those by which cat-prob reads its probabilities start at 0."""
    known = pretrained.state_dict()
    for name, weights in network.state_dict().items():
        if name in known:
            weights.zero_()[..., : known[name].shape[-1]] = known[name]


def _batches(pairs: Sequence[Pair], recipe: Recipe, rng: np.random.Generator) -> Iterator[list[Pair]]:
    size = recipe.batch_size
    for pool in loop.shuffled_batches(pairs, size * recipe.sorted_batches, rng):
        pool.sort(key=lambda pair: len(pair[1].split()))
        yield from (pool[first : first + size] for first in rng.permutation(range(0, len(pool), size)))


def caption(captioner: CaptioningModel, clips: Sequence[Captioned], *, true_tags: bool = False) -> list[str]:
    """With `true_tags`, each clip's tag is that of its first reference, not the detector's."""
    captions = []
    for first in range(0, len(clips), 64):
        batch = clips[first : first + 64]
        encoded = [captioner.encode(clip.sound) for clip in batch]
        if true_tags:
            tags = torch.tensor([caption_tag(clip.captions[0]) for clip in batch])
            encoded = [one._replace(tags=tag) for one, tag in zip(encoded, tags, strict=True)]
        captions += captioner.caption(encoded)
    return captions
