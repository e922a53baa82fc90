"""Trains the SED of Xie et al.: on weak labels first, then on strong ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from more_itertools import map_reduce
from torch import Tensor
from torch.nn.functional import binary_cross_entropy
from torch.optim.lr_scheduler import ReduceLROnPlateau

from earwitness.activities.grid import presence
from earwitness.errors import EarwitnessError
from earwitness.formats.audioset import Segment
from earwitness.metrics.classes import tagging_scores
from earwitness.networks import checkpoints
from earwitness.networks.features import Sound, digest, spec_augment
from earwitness.papers import stand_ins
from earwitness.papers.xie2023.panns import LOG_MEL, EventNetwork, linear_softmax
from earwitness.papers.xie2023.sed import Sed, SedConfig
from earwitness.papers.xie2023.tags import HIGH, LOW
from earwitness.papers.xie2023.training.presets import SedRecipe
from earwitness.timeline import Event
from earwitness.training import loop
from earwitness.training.recordings import SEGMENT_SECONDS, Excerpt
from earwitness.training.reporting import announce, with_progress

_MASKED_SHARES = (0.064, 0.125)  # as in PANNs: 0.64 s in 10, and an eighth of the bins


@dataclass(frozen=True)
class Labelled:
    """Ten seconds of sound and its classes. `events` time them; None where the labels are weak."""

    sound: Sound
    labels: tuple[str, ...]
    events: Sequence[Event] | None = None


def prepare(excerpt: Excerpt, segment: Segment, recipe: SedRecipe, cache: Path) -> Labelled:
    """The clip, cut or padded with silence to 10 s, with its features in the cache."""

    def load(rate: int) -> np.ndarray:
        samples = excerpt.load(rate)[: round(SEGMENT_SECONDS * rate)]
        return np.pad(samples, (0, round(SEGMENT_SECONDS * rate) - len(samples)))

    sound = Sound(f"{excerpt.key} fixed", load, cache)
    sound.frames(stand_ins.middle_layer() if recipe.built_in_encoder else LOG_MEL)
    return Labelled(sound, segment.ids, segment.events or (None if segment.ids else ()))


def train(clips: list[Labelled], names: dict, pretrained: Sed | None, recipe: SedRecipe, folder: Path) -> Sed:
    """One stage, which has the classes of its own clips. `names` gives AudioSet ids their display names."""
    identity = digest([recipe, names, pretrained and pretrained.name, *clips])
    device = loop.start(recipe.seed, recipe.device)
    if loop.is_trained(folder, identity):
        (sed := Sed.load(folder)).network.to(device)
        return sed
    classes = sorted({label for clip in clips for label in clip.labels}, key=lambda key: names.get(key, key))
    if len(clips) < 2 or not classes:
        raise EarwitnessError(f"{folder}: training needs at least two clips with audio, and one label")
    labels = [names.get(key, key) for key in classes]
    ids = [key if key.startswith("/") else None for key in classes]
    encoder = stand_ins.MIDDLE_LAYER if recipe.built_in_encoder else None
    sed = Sed(SedConfig(labels=labels, ids=ids, width=recipe.width, encoder=encoder, recipe=identity))
    # Each class is rare. Start the bias at that prior, so that the first steps need not learn it.
    torch.nn.init.constant_(sed.network.fc_audioset.bias, -np.log(len(classes)))
    if pretrained:
        _transfer(pretrained, sed)
    order = np.random.default_rng(recipe.seed).permutation(len(clips))
    held_out = min(2000, max(1, len(clips) // 20))
    validation, training = [clips[i] for i in order[:held_out]], [clips[i] for i in order[held_out:]]

    def batches(rng: np.random.Generator) -> Iterator[list[Tensor]]:
        return (_collate(sed, batch) for batch in balanced_batches(training, recipe.batch_size, rng))

    def validate(network: EventNetwork, epoch: int) -> float:
        held = loop.shuffled_batches(validation, recipe.batch_size, np.random.default_rng(0))
        tensors = (checkpoints.to_device(_collate(sed, batch), device) for batch in held)
        return -float(sum(len(batch[0]) * _loss(network, batch) for batch in tensors)) / len(validation)

    optimiser = torch.optim.Adam(sed.network.parameters(), recipe.rate, amsgrad=True)
    plan = loop.Plan(
        epochs=recipe.weak_epochs if clips[0].events is None else recipe.strong_epochs,
        steps_per_epoch=recipe.steps_per_epoch,
        patience=10,
        seed=recipe.seed,
        device=recipe.device,
        recipe=identity,
    )
    announce(f"{folder}: {len(classes)} classes, {len(training)} clips")
    rates = ReduceLROnPlateau(optimiser, "max", factor=0.1, patience=3, threshold=0)
    loop.fit(sed.network, optimiser, batches, partial(_loss, sed.network), plan, folder, rates, validate)
    if recipe.built_in_encoder:
        _calibrate(sed, validation)
    sed.save(folder)
    return sed


@torch.no_grad()
def _calibrate(sed: Sed, clips: Sequence[Labelled]) -> None:
    """Not in the paper: rescale the output so that the thresholds find as much as the held-out clips hold.

    After minutes of training, not days, few sounds would reach the high threshold, and every tag would be 0.
    """
    if not (timed := [clip for clip in clips if clip.events]):
        return
    present, active = map(torch.cat, zip(*(_collate(sed, [clip])[1:3] for clip in timed), strict=True))
    logits = torch.stack([sed.scores(clip.sound) for clip in timed]).logit(1e-6).numpy()
    high = np.quantile(logits.max(axis=1), 1 - float(present.mean()))
    low = min(np.quantile(logits, 1 - float(active.mean())), high - 1)
    paper_low, paper_high = torch.tensor([LOW, HIGH]).logit().tolist()
    slope = (paper_high - paper_low) / float(high - low)
    output = sed.network.fc_audioset
    output.weight *= slope
    output.bias.sub_(float(low)).mul_(slope).add_(paper_low)


def _transfer(source: Sed, target: Sed) -> None:
    """Copy every weight, and the output rows of the classes that both have."""
    weights = dict(source.network.state_dict())
    rows = {key: row for row, key in enumerate(source.config.keys)}
    for name, fresh in target.network.fc_audioset.state_dict(prefix="fc_audioset.").items():
        pairs = zip(target.config.keys, fresh, strict=True)
        weights[name] = torch.stack([weights[name][rows[k]].cpu() if k in rows else row for k, row in pairs])
    checkpoints.fill(target.network, weights, "the weakly trained detector")


def balanced_batches(clips: Sequence[Labelled], size: int, rng: np.random.Generator) -> Iterator[list]:
    """Endless batches in which every class is drawn equally often. Clips with no label count as a class."""
    pairs = ((label, clip) for clip in clips for label in clip.labels or [""])
    groups = list(map_reduce(pairs, lambda pair: pair[0], lambda pair: pair[1]).values())
    while True:
        yield [groups[at][rng.integers(len(groups[at]))] for at in rng.integers(len(groups), size=size)]


def _collate(sed: Sed, clips: Sequence[Labelled]) -> list[Tensor]:
    """Inputs, clip targets, frame targets (each step's filled share), and which clips are strong."""
    inputs = torch.stack([clip.sound.frames(sed.extractor) for clip in clips])
    columns = {key: column for column, key in enumerate(sed.config.keys)}
    hop, steps = sed.hop_seconds, inputs.shape[1] // sed.network.stride
    present = torch.tensor([[key in clip.labels for key in columns] for clip in clips]).float()
    timed = ([event for event in clip.events or () if event.label in columns] for clip in clips)
    spans = ([(e.start, e.end, columns[e.label]) for e in events] for events in timed)
    active = np.stack([presence(own, steps, len(columns), 0, hop) for own in spans])
    is_strong = torch.tensor([clip.events is not None for clip in clips])
    return [inputs, present, torch.from_numpy(active), is_strong]


def _loss(network: EventNetwork, batch: list[Tensor], done: float = 0) -> Tensor:
    """The mean of clip and frame cross-entropy; in training, with SpecAugment and mixup."""
    inputs, present, active, is_strong = batch
    shares = torch.rand(len(inputs), device=inputs.device)

    def mix(values: Tensor) -> Tensor:
        return values.lerp(values.roll(1, dims=0), shares.view(-1, *[1] * (values.dim() - 1)))

    if network.training:
        scores = network(inputs, lambda frames: mix(spec_augment(frames, _MASKED_SHARES)))
        present, active, is_strong = mix(present), mix(active), is_strong & is_strong.roll(1)
    else:
        scores = network(inputs)
    clip_loss = binary_cross_entropy(linear_softmax(scores).clamp(max=1), present)
    if not is_strong.any():
        return clip_loss
    return (clip_loss + binary_cross_entropy(scores[is_strong], active[is_strong])) / 2


def evaluate(sed: Sed, clips: Sequence[Labelled]) -> dict[str, float]:
    """`map`, `mauc` and `d_prime` over segments of 0.96 s, the length that Hershey et al. score."""
    size = round(0.96 / sed.hop_seconds)
    truth, scores = [], []
    for clip in with_progress(clips, "testing"):
        truth.append(_collate(sed, [clip])[2][0].unfold(0, size, size).amax(dim=2) > 0)
        scores.append(linear_softmax(sed.scores(clip.sound).unfold(0, size, size).mT))
    return tagging_scores(torch.cat(truth).numpy(), torch.cat(scores).numpy())
