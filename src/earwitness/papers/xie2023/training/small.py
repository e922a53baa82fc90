"""Not in the paper: how the small captioners learn with little audio. This made `--captioner temporal`.

One network is first trained on captions alone, with simulated detector scores. Each variant starts from it,
and goes on with the paper's recipe on the clips that have audio, with some of the first captions among them.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random

import numpy as np
import torch

from earwitness.captioning.relations import caption_tag
from earwitness.captioning.temporal import in_steps
from earwitness.formats.label_tables import read_captions
from earwitness.networks.features import FeatureExtractor, Sound
from earwitness.papers import stand_ins
from earwitness.papers.xie2023.models import CaptioningModel
from earwitness.papers.xie2023.sed import Sed
from earwitness.papers.xie2023.stand_ins import BuiltInSed
from earwitness.papers.xie2023.temporal_captioner import NO_TAG, TemporalCaptioner
from earwitness.papers.xie2023.training import self_critical
from earwitness.papers.xie2023.training.captioner_recipe import (
    Captioned,
    Corpus,
    train,
    untrained,
    vocabulary,
)
from earwitness.papers.xie2023.training.export import export
from earwitness.papers.xie2023.training.presets import CaptionerRecipe
from earwitness.papers.xie2023.training.simulation import ScoreSimulator, as_events, with_errors
from earwitness.training.clips import read_wild
from earwitness.training.detector.corpus import read_generated
from earwitness.training.recordings import Excerpt
from earwitness.training.reporting import with_progress

MOST_WORDS, MOST_DONORS = 1500, 5000
REHEARSED = 3  # captions without audio for each clip with audio, in the second stage


@dataclass(frozen=True, kw_only=True)
class Scored(Captioned):
    """A clip whose scores get new errors at each draw. With a `simulator`, they are made from the caption."""

    extractor: FeatureExtractor = field(repr=False)
    simulator: ScoreSimulator | None = field(default=None, repr=False)
    untagged_share: float = 0.0
    events_share: float = 0.4  # The ONNX captioner is given scores that are drawn from events.

    def draw(self, caption: str, rng: np.random.Generator) -> tuple[Sound, int]:
        made = self.simulator
        scores = made.scores(caption, rng) if made else in_steps(self.sound.frames(self.extractor).numpy())
        tag = NO_TAG if rng.random() < self.untagged_share else caption_tag(caption)
        scores = with_errors(scores, rng)
        scores = as_events(scores) if rng.random() < self.events_share else scores
        return self.sound.with_frames(self.extractor.name, scores), tag


def train_small(
    folders: dict[str, Path], corpus: Corpus, texts: Sequence[str], recipe: CaptionerRecipe, shared: Path
) -> Iterator[CaptioningModel]:
    """Each variant in its folder, and temp-tag also in folder/onnx. The first stage is in `shared`."""
    extractor, silence, random = corpus.extractor, Sound.of(np.zeros(0)), Random(recipe.seed)
    donors = random.sample(corpus.training, min(MOST_DONORS, len(corpus.training)))
    tracks = ((in_steps(clip.sound.frames(extractor).numpy()), clip.captions) for clip in donors)
    simulator = ScoreSimulator(extractor.labels, tracks)
    recorded = [Scored(**vars(clip), extractor=extractor) for clip in corpus.training]
    simulated = [Scored("", silence, [text], extractor=extractor, simulator=simulator) for text in texts]
    # Half of the captions start from their tag and half from the start token, to favour no variant.
    first = Corpus([replace(c, untagged_share=0.5, events_share=0) for c in simulated], [], extractor, None)
    stage = replace(recipe, epochs=2 * recipe.epochs - 1, peak_rate=5e-3, final_rate=4e-4, final_truth_rate=1)
    words = vocabulary(simulated, MOST_WORDS)
    pretrained = train(untrained("temp-tag", first, stage, words), first, stage, shared)
    rehearsed = random.sample(simulated, min(REHEARSED * len(recorded), len(simulated)))
    for variant, folder in folders.items():
        model = untrained(variant, corpus, recipe, words)
        inherit(model.network, pretrained.network)
        # Only the built-in detector's probabilities can be simulated.
        clips = recorded if variant.endswith("prob") and isinstance(corpus.sed, Sed) else recorded + rehearsed
        model = train(model, corpus._replace(training=clips), recipe, folder)
        if variant == "temp-tag":
            tuned = replace(model, network=deepcopy(model.network))
            self_critical.tune(tuned, clips, recipe.seed)
            export(tuned, folder / "onnx")
        yield model


@torch.no_grad()
def inherit(network: TemporalCaptioner, pretrained: TemporalCaptioner) -> None:
    """Copy the weights that both have. Those by which cat-prob reads its probabilities start at 0."""
    known = pretrained.state_dict()
    for name, weights in network.state_dict().items():
        if name in known:
            weights.zero_()[..., : known[name].shape[-1]] = known[name]


def read_research_data(data: Path, cache: Path) -> tuple[Corpus, list[str], dict[str, list[Captioned]]]:
    """The real and generated clips with captions, the training captions, and the real test clips by name."""
    wild, extractor = read_wild(data), stand_ins.scores()
    splits: dict[str, list[Captioned]] = {"train": [], "tune audiocaps": [], "test audiocaps": []}
    for clip in with_progress([*wild, *read_generated(data, wild)], "listening"):
        part = "train" if clip.split == "train" else f"{clip.split} {clip.set}"
        if clip.captions and part in splits:
            excerpt = Excerpt(clip.path)
            (sound := Sound(excerpt.key, excerpt.load, cache)).frames(extractor)
            splits[part].append(Captioned(clip.path.name, sound, clip.captions, clip.events or None))
    # Some real test clips stand in the training tables, so the captions of all real clips are left out.
    real = {clip.path.stem for clip in wild}
    tables = map(read_captions, (data / "audiocaps" / "train.csv", data / "clotho" / "development.csv"))
    texts = [t for rows in tables for row in rows if Path(row.name).stem not in real for t in row.captions]
    corpus = Corpus(splits["train"], splits["tune audiocaps"], extractor, BuiltInSed(extractor))
    test = splits["test audiocaps"]
    return corpus, texts, {"audiocaps": test, "timed": [clip for clip in test if clip.events]}
