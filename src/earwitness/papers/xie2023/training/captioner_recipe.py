"""Trains a captioner of Xie et al. on frozen frames, and on a frozen detector's output."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from earwitness.captioning.beam_search import END, PAD, UNKNOWN
from earwitness.captioning.relations import caption_tag
from earwitness.metrics.captions import caption_scores, tokenise
from earwitness.networks.features import FeatureExtractor, Sound, digest
from earwitness.papers.xie2023.captioner import CaptioningModel, Clips, Shape, TemporalCaptioner, stack
from earwitness.papers.xie2023.sed import BuiltInSed, Sed
from earwitness.papers.xie2023.training.presets import CaptionerRecipe
from earwitness.timeline import Event
from earwitness.training import loop
from earwitness.training.reporting import announce


@dataclass(frozen=True)
class Captioned:
    """A clip and its captions. `events` time the sounds, where someone has."""

    name: str
    sound: Sound
    captions: Sequence[str]
    events: Sequence[Event] | None = None

    def draw(self, caption: str, rng: np.random.Generator) -> tuple[Sound, int]:
        """What the network is given in training. The tag is the caption's own, not the detector's."""
        return self.sound, caption_tag(caption)


class Corpus(NamedTuple):
    """The clips and the frozen models. Small captioners also learn from `texts`, which have no audio."""

    training: Sequence[Captioned]
    validation: Sequence[Captioned]
    extractor: FeatureExtractor
    sed: Sed | BuiltInSed | None
    texts: Sequence[str] = ()

    def vocabulary(self, most: int | None = None) -> list[str]:
        """The special tokens, and the `most` common words of the training captions."""
        counts = Counter(word for clip in self.training for text in clip.captions for word in tokenise(text))
        return ["<pad>", "<start>", "<end>", "<unk>", *sorted(word for word, _ in counts.most_common(most))]


def smoothed_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy per real token, against 0.9 on the true word and 0.1 / (V - 1) on each of the others."""
    words = logits.shape[-1]
    smoothing = 0.1 * words / (words - 1)  # PyTorch spreads its share over all words, the true one too.
    return cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=PAD, label_smoothing=smoothing)


def untrained(variant: str, corpus: Corpus, recipe: CaptionerRecipe, words: list[str]) -> CaptioningModel:
    loop.start(recipe.seed, recipe.device)
    sed = None if variant == "baseline" else corpus.sed
    sizes = {"words": len(words), "frame_width": corpus.extractor.width, "classes": sed.width if sed else 0}
    shape = Shape(variant=variant, width=recipe.width, layers=recipe.layers, dropout=recipe.dropout, **sizes)
    return CaptioningModel(TemporalCaptioner(shape), words, corpus.extractor, sed)


def train(model: CaptioningModel, corpus: Corpus, recipe: CaptionerRecipe, folder: Path) -> CaptioningModel:
    """Leaves the epoch of best validation CIDEr-D in `folder`, and the last epochs' mean in average/."""
    network, training, validation = model.network, corpus.training, corpus.validation
    settings = [network.shape.variant, recipe, corpus.extractor.name, model.sed and model.sed.name]
    if loop.is_trained(folder, identity := digest([*settings, *training, None, *validation])):
        (model := CaptioningModel.load(folder)).parts().to(loop.start(recipe.seed, recipe.device))
        return model
    pairs = [(clip, text) for clip in training for text in clip.captions]
    ids, size = {word: index for index, word in enumerate(model.words)}, recipe.batch_size
    target = cache(lambda text: torch.tensor([*(ids.get(word, UNKNOWN) for word in tokenise(text)), END]))

    def batches(rng: np.random.Generator) -> Iterator[tuple[Clips, Tensor]]:
        for pool in loop.shuffled_batches(pairs, size * recipe.sorted_batches, rng):
            pool.sort(key=lambda pair: len(target(pair[1])))
            for batch in (pool[at : at + size] for at in rng.permutation(range(0, len(pool), size))):
                clips = stack([model.encode(*clip.draw(text, rng)) for clip, text in batch])
                yield clips, pad_sequence([target(text) for _, text in batch], True, PAD)

    def loss(batch: tuple[Clips, Tensor], done: float) -> Tensor:
        logits = network(*batch, 1 - done * (1 - recipe.final_truth_rate))
        # A word outside the vocabulary is read but never asked for, or captions would have holes.
        return smoothed_loss(logits, batch[1].masked_fill(batch[1] == UNKNOWN, PAD))

    def validate(*_: object) -> float:
        written = [model.caption(clip.sound) for clip in validation]
        return caption_scores(written, [clip.captions for clip in validation])["cider_d"]

    plan = loop.Plan(
        epochs=recipe.epochs,
        steps_per_epoch=math.ceil(len(pairs) / size),
        clip_norm=0.5,
        average_from_epoch=recipe.epochs - max(1, recipe.epochs // 5) + 1,
        seed=recipe.seed,
        device=recipe.device,
        recipe=identity,
    )
    optimiser, steps = torch.optim.Adam(network.parameters(), lr=1), plan.epochs * plan.steps_per_epoch
    rates = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: recipe.rate((step + 1) / steps))
    announce(f"{folder}: {len(pairs)} captions, {len(ids)} words")
    judge = validate if validation else None
    history = loop.fit(network, optimiser, batches, loss, plan, folder, rates, judge)
    (averaged := TemporalCaptioner(network.shape)).load_state_dict(history.average or history.best)
    replace(model, network=averaged).save(folder / "average")
    model.save(folder, identity)
    return model
