"""Trains the detector of Xie et al.: on weak labels first, then on strong ones."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy
from torch.optim.lr_scheduler import ReduceLROnPlateau

from earwitness.errors import EarwitnessError
from earwitness.formats.audioset import Segment, read_strong, read_weak
from earwitness.metrics.classes import tagging_scores
from earwitness.networks import checkpoints, features
from earwitness.networks.checkpoints import to_device
from earwitness.networks.features import FeatureExtractor, Sound, spec_augment
from earwitness.ontology.audioset import read_class_names
from earwitness.papers.xie2023 import models
from earwitness.papers.xie2023.models import HIGH, LOG_MEL, LOW, Sed, SedConfig
from earwitness.papers.xie2023.panns import EventNetwork, linear_softmax
from earwitness.timeline import Event
from earwitness.training import loop
from earwitness.training.loop import is_trained
from earwitness.training.recordings import SEGMENT_SECONDS, Recordings
from earwitness.training.reporting import announce, with_progress

_MASKED_SHARES = (0.064, 0.125)  # as in PANNs: 0.64 s in 10, and an eighth of the bins


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are the authors'. A stage ends early after 10 epochs that are not its best."""

    built_in_encoder: bool = False
    width: int = 512
    batch_size: int = 64
    rate: float = 1e-3
    steps_per_epoch: int = 2000
    weak_epochs: int = 250
    strong_epochs: int = 300
    seed: int = 0
    device: str = "auto"

    def extractor(self) -> FeatureExtractor:
        return features.built_in_extractor() if self.built_in_encoder else LOG_MEL


SMALL = Recipe(
    built_in_encoder=True,
    width=128,
    batch_size=32,
    rate=3e-3,
    steps_per_epoch=100,
    weak_epochs=2,
    strong_epochs=10,
)


@dataclass(frozen=True)
class Labelled:
    """Ten seconds of sound and its classes. `events` time them; None where the labels are weak."""

    sound: Sound
    labels: tuple[str, ...]
    events: Sequence[Event] | None = None


def ten_seconds(sound: Sound) -> Sound:
    """Cut, or padded with silence."""

    def load(rate: int) -> np.ndarray:
        samples = sound.load(rate)[: round(SEGMENT_SECONDS * rate)]
        return np.pad(samples, (0, round(SEGMENT_SECONDS * rate) - len(samples)))

    return Sound(f"{sound.key} fixed", load, sound.cache)


def train_on_audioset(
    strong: Path,
    weak: Sequence[Path],
    test: Path | None,
    names: Path | None,
    audio: Recordings,
    recipe: Recipe,
    folder: Path,
) -> dict[str, float]:
    """Train from AudioSet's tables, and give the scores on `test`."""
    loop.start(recipe.seed, recipe.device)
    tables = {path: read_strong(path) for path in (strong, test) if path} | {
        path: read_weak(path) for path in weak
    }
    class_names = read_class_names(names) if names else {}

    def prepare(sound: Sound, segment: Segment) -> Labelled:
        (sound := ten_seconds(sound)).frames(recipe.extractor())
        return Labelled(sound, segment.ids, segment.events or (None if segment.ids else ()))

    for path, segments in tables.items():
        if late := next((s for s in segments if any(e.start >= SEGMENT_SECONDS for e in s.events)), None):
            raise EarwitnessError(
                f"{path}: {late.youtube_id} has events after 10 s; cut it into clips of 10 s"
            )
    examples = {
        path: audio.join(path, [(s.youtube_id, s.start_seconds, s) for s in segments], prepare)
        for path, segments in tables.items()
    }
    sed = train(
        [clip for path in weak for clip in examples[path]], examples[strong], class_names, recipe, folder
    )
    return evaluate(sed, examples[test]) if test else {}


def train(
    weak: Sequence[Labelled],
    strong: Sequence[Labelled],
    names: Mapping[str, str],
    recipe: Recipe,
    folder: Path,
) -> Sed:
    """Each stage has the classes of its own clips. `names` gives AudioSet ids their display names."""
    pretrained = _stage(weak, names, None, recipe, recipe.weak_epochs, folder / "weak") if weak else None
    return _stage(strong, names, pretrained, recipe, recipe.strong_epochs, folder)


def _stage(
    clips: Sequence[Labelled],
    names: Mapping[str, str],
    pretrained: Sed | None,
    recipe: Recipe,
    epochs: int,
    folder: Path,
) -> Sed:
    identity = features.digest([replace(recipe, device=""), names, pretrained and pretrained.name, *clips])
    device = loop.start(recipe.seed, recipe.device)
    if is_trained(folder, identity):
        return models.load_sed(folder, device)
    classes = sorted({label for clip in clips for label in clip.labels}, key=lambda key: names.get(key, key))
    if len(clips) < 2 or not classes:
        raise EarwitnessError(f"{folder}: training needs at least two clips with audio, and one label")
    sed = Sed(
        SedConfig(
            labels=[names.get(key, key) for key in classes],
            ids=[key if key.startswith("/") else None for key in classes],
            width=recipe.width,
            encoder=recipe.extractor().name if recipe.built_in_encoder else None,
            recipe=identity,
        )
    )
    # Sounds are rare: starting there spares the first steps from learning only that.
    torch.nn.init.constant_(sed.network.fc_audioset.bias, -np.log(len(classes)))
    if pretrained:
        _transfer(pretrained, sed)
    order = np.random.default_rng(recipe.seed).permutation(len(clips))
    held_out = min(2000, max(1, len(clips) // 20))
    validation, training = [clips[i] for i in order[:held_out]], [clips[i] for i in order[held_out:]]

    def validate(network: EventNetwork) -> float:
        batches = loop.shuffled_batches(validation, recipe.batch_size, np.random.default_rng(0))
        losses = [len(batch) * _loss(network, to_device(_collate(sed, batch), device)) for batch in batches]
        return -float(sum(losses)) / len(validation)

    optimiser = torch.optim.Adam(sed.network.parameters(), recipe.rate, amsgrad=True)
    plan = loop.Plan(
        epochs=epochs,
        steps_per_epoch=recipe.steps_per_epoch,
        patience=10,
        seed=recipe.seed,
        device=recipe.device,
        recipe=identity,
    )
    announce(f"{folder}: {len(classes)} classes, {len(training)} clips")
    loop.fit(
        sed.network,
        optimiser,
        lambda rng: (_collate(sed, batch) for batch in balanced_batches(training, recipe.batch_size, rng)),
        lambda batch, _: _loss(sed.network, batch),
        plan,
        folder,
        schedule=ReduceLROnPlateau(optimiser, "max", factor=0.1, patience=3, threshold=0),
        validate=validate,
    )
    if recipe.built_in_encoder:
        _calibrate(sed, validation)
    sed.save(folder)
    return sed


@torch.no_grad()
def _calibrate(sed: Sed, clips: Sequence[Labelled]) -> None:
    """Rescale the output so that, on held-out clips, the paper's thresholds find as much as is there.

    After minutes of training, not days, few sounds would reach the high threshold, and every tag be 0.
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
    """Every weight, and the output rows of the classes that both have."""
    weights = dict(source.network.state_dict())
    rows = {key: row for row, key in enumerate(source.config.keys)}
    for name, fresh in target.network.fc_audioset.state_dict(prefix="fc_audioset.").items():
        pairs = zip(target.config.keys, fresh, strict=True)
        weights[name] = torch.stack(
            [weights[name][rows[key]].cpu() if key in rows else row for key, row in pairs]
        )
    checkpoints.fill(target.network, weights, "the weakly trained detector")


def balanced_batches(
    clips: Sequence[Labelled], size: int, rng: np.random.Generator
) -> Iterator[list[Labelled]]:
    """Endless batches in which every class is drawn equally often. Clips with no label count as a class."""
    by_class = defaultdict(list)
    for clip in clips:
        for label in clip.labels or [""]:
            by_class[label].append(clip)
    groups = list(by_class.values())
    while True:
        yield [
            groups[index][rng.integers(len(groups[index]))] for index in rng.integers(len(groups), size=size)
        ]


def _collate(sed: Sed, clips: Sequence[Labelled]) -> list[Tensor]:
    """Inputs, clip targets, frame targets (the share of each step that a class fills), and who has those."""
    inputs = torch.stack([clip.sound.frames(sed.extractor) for clip in clips])
    columns = {key: column for column, key in enumerate(sed.config.keys)}
    present = np.zeros((len(clips), len(columns)), np.float32)
    active = np.zeros((len(clips), inputs.shape[1] // sed.network.stride, len(columns)), np.float32)
    steps = np.arange(active.shape[1])
    for row, clip in enumerate(clips):
        present[row, [columns[label] for label in clip.labels if label in columns]] = 1
        for event in clip.events or ():
            if event.label in columns:
                first, last = event.start / sed.hop_seconds, event.end / sed.hop_seconds
                active[row, :, columns[event.label]] += (last - steps).clip(0, 1) - (first - steps).clip(0, 1)
    is_strong = torch.tensor([clip.events is not None for clip in clips])
    return [inputs, torch.from_numpy(present), torch.from_numpy(active).clamp_(max=1), is_strong]


def _loss(network: EventNetwork, batch: list[Tensor]) -> Tensor:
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
