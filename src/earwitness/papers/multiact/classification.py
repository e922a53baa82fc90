"""The paper's first task (Table 2): name events, sub-activities and activities, given their boundaries.

A linear layer names events. ASF-Atten and ASF-CrossAtten name sub-activities from their events, and
activities from their sub-activities.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence

from earwitness.metrics.classes import classification_scores
from earwitness.ontology.taxonomy import Level, read_taxonomy
from earwitness.papers.multiact.corpus import Recording, rows_of
from earwitness.papers.multiact.features import WINDOW_SECONDS, FeatureTrack, SlowFastFeatures
from earwitness.papers.multiact.slowfast import FAST_MAP, SLOW_MAP
from earwitness.papers.multiact.task import Scores, Stage, Task, padded

MAP_SIZES = [prod(SLOW_MAP), prod(FAST_MAP)]
LEVEL_NAMES: dict[Level, str] = {"events": "event", "subactivities": "sub-activity", "activities": "activity"}


class MapProjection(nn.Module):
    """(events, both SlowFast maps flattened) -> (events, width).

    A convolution that covers a whole map is a linear layer on the flattened map.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pathways = nn.ModuleList(nn.Linear(size, width // 2) for size in MAP_SIZES)
        self.norm = nn.BatchNorm1d(width)

    def forward(self, maps: Tensor) -> Tensor:
        parts = [layer(part) for layer, part in zip(self.pathways, maps.split(MAP_SIZES, 1), strict=True)]
        # One event has no batch statistics.
        self.norm.train(self.training and len(maps) > 1)
        return nn.functional.elu(self.norm(torch.cat(parts, 1)))


class AttentionHead(nn.Module):
    """A BiGRU, attention pooling and a classifier. Embeddings are 2 x `width` wide.

    The BiGRU's states h_t are pooled as sum_t softmax_t(v . tanh(W h_t + b)) h_t.
    """

    def __init__(self, width: int, layers: int, classes: int) -> None:
        super().__init__()
        both = 2 * width
        self.gru = nn.GRU(width, width, layers, dropout=0.2 if layers > 1 else 0, bidirectional=True)
        self.weigh = nn.Sequential(nn.Linear(both, both), nn.Tanh(), nn.Linear(both, 1, bias=False))
        self.embed = nn.Sequential(nn.Linear(both, both), nn.ELU(), nn.Linear(both, both))
        self.classify = nn.Sequential(nn.Dropout(0.5), nn.Linear(both, classes))

    def forward(self, sequences: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Sequences of (steps, width) -> embeddings (batch, 2 x width) and logits (batch, classes)."""
        packed, _ = self.gru(pack_sequence(list(sequences), enforce_sorted=False))
        states, lengths = pad_packed_sequence(packed, batch_first=True)
        padding = (torch.arange(states.shape[1]) >= lengths[:, None]).to(states.device)
        weights = self.weigh(states).masked_fill(padding[..., None], -torch.inf).softmax(1)
        embeddings = self.embed((weights * states).sum(1))
        return embeddings, self.classify(embeddings)


class ActivityClassifier(nn.Module):
    """Both attention models; `cross` adds CrossAtten's attention from each sub-activity to its events.

    `inputs` is the width of one event's vector: pooled frame features, or sum(MAP_SIZES) for SlowFast's maps.
    """

    def __init__(
        self, inputs: int, subactivities: int, activities: int, *, cross: bool, width: int, layers: int
    ) -> None:
        super().__init__()
        self.event = MapProjection(width) if inputs == sum(MAP_SIZES) else nn.Linear(inputs, width)
        self.subactivity_head = AttentionHead(width, layers, subactivities)
        self.narrow = nn.Linear(2 * width, width)
        self.cross = CrossAttention(width) if cross else None
        self.activity_head = AttentionHead(width, layers, activities)

    def subactivities(self, events: Sequence[Tensor]) -> tuple[Sequence[Tensor], Tensor, Tensor]:
        """One (events, inputs) per sub-activity -> their event vectors, embeddings and logits."""
        vectors = self.event(torch.cat(list(events)).to(self.narrow.weight)).split(list(map(len, events)))
        return vectors, *self.subactivity_head(vectors)

    def forward(self, activities: Sequence[Sequence[Tensor]]) -> tuple[Tensor, Tensor]:
        """Each activity's sub-activities' events -> logits of all sub-activities, and of the activities."""
        vectors, embeddings, logits = self.subactivities([step for steps in activities for step in steps])
        steps = self.narrow(embeddings)
        if self.cross:
            steps = self.cross(steps, *padded(vectors))
        return logits, self.activity_head(steps.split([len(activity) for activity in activities]))[1]


class CrossAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.norm = nn.LayerNorm(width)

    def forward(self, steps: Tensor, events: Tensor, real: Tensor) -> Tensor:
        """LN(q + softmax(Q(q) K(e)^T / sqrt(width)) V(e)): q is (batch, width), e (batch, events, width)."""
        query, keys, values = self.query(steps)[:, None], self.key(events), self.value(events)
        found = nn.functional.scaled_dot_product_attention(query, keys, values, real[:, None])
        return self.norm(steps + found[:, 0])


class EventClassifier(Task):
    """A linear layer on one window of an event: a random window in training, and otherwise the first."""

    kind = "multiact event classifier"

    def build(self, saved: dict[str, Any]) -> nn.Sequential:
        return nn.Sequential(nn.Dropout(0.5), nn.Linear(self.source.width, len(self.source.taxonomy.events)))

    def begin(self, recordings: Sequence[Recording]) -> nn.Sequential:
        model, source = self.build({}), self.source
        if isinstance(source, SlowFastFeatures) and source.taxonomy.events == read_taxonomy().events:
            model[1].load_state_dict(source.network.head[0].state_dict())
        return model

    def stages(self, recordings: Sequence[Recording]) -> Iterator[Stage]:
        def loss(batch: list[tuple[FeatureTrack, Any]], rng: np.random.Generator) -> Tensor:
            vectors = []
            for track, event in batch:
                start = event.start + rng.random() * max(0, event.end - event.start - WINDOW_SECONDS)
                window = start, min(event.end, start + WINDOW_SECONDS)
                vectors.append(self.source.vectors(track, [window], augment=True))
            return _cross_entropy(self.model(torch.cat(vectors).to(self.device)), [e for _, e in batch])

        yield Stage(
            torch.optim.SGD(self.model.parameters(), self.rate, momentum=0.9, weight_decay=1e-4),
            [(one.track, event) for one in recordings for event in rows_of([one], "events")],
            self.batch,
            loss,
            partial(_validation_score, ["event"]),
            rate_factor=lambda step, steps: 0.1 if step >= steps * 25 / 30 else 1,
        )

    def probabilities(self, track: FeatureTrack, events: Sequence[Any]) -> Tensor:
        first = [(event.start, min(event.end, event.start + WINDOW_SECONDS)) for event in events]
        return self.model(self.source.vectors(track, first).to(self.device)).softmax(1).cpu()

    def measure(self, recordings: Sequence[Recording]) -> Scores:
        found = [self.probabilities(one.track, rows_of([one], "events")) for one in recordings]
        return _scores(recordings, "events", torch.cat(found))


class AttentionClassifier(Task):
    """ASF-Atten, or with `cross` ASF-CrossAtten. With `maps`, SlowFast's maps are read unpooled.

    ASF-Atten trains its sub-activity model first, and its activity model on the stored embeddings.
    ASF-CrossAtten trains both at once, on the sum of the two cross-entropies.
    """

    kind = "multiact attention classifier"

    cross: bool
    maps: bool
    activity_batch: int

    def build(self, saved: dict[str, Any]) -> ActivityClassifier:
        source = self.source
        inputs = sum(MAP_SIZES) if self.maps and isinstance(source, SlowFastFeatures) else source.width
        classes = len(source.taxonomy.subactivities), len(source.taxonomy.activities)
        return ActivityClassifier(inputs, *classes, cross=self.cross, **self.network)

    def vectors(self, track: FeatureTrack, step: Any, events: Sequence[Any]) -> Tensor:
        """(events, inputs). A sub-activity with no events is taken as one event."""
        spans = sorted((event.start, event.end) for event in events or [step])
        if self.maps and isinstance(self.source, SlowFastFeatures):
            return self.source.maps(track, spans)
        return torch.stack([track.span(*span).mean(0) for span in spans])

    def _inputs(self, recordings: Sequence[Recording]) -> Iterator[list[Tensor]]:
        """For each activity, the event vectors of each of its sub-activities. They are computed once."""
        for one in recordings:
            groups = ([self.vectors(one.track, s, s.events) for s in a.subactivities] for a in one.activities)
            yield from one.vectors.get(self.maps) or one.vectors.setdefault(self.maps, list(groups))

    def stages(self, recordings: Sequence[Recording]) -> Iterator[Stage]:
        model, adam = self.model, partial(torch.optim.Adam, list(self.model.parameters()), self.rate)
        activities = list(zip(self._inputs(recordings), rows_of(recordings, "activities"), strict=True))
        steps = [pair for inputs, one in activities for pair in zip(inputs, one.subactivities, strict=True)]
        both = partial(_validation_score, ["sub-activity", "activity"])

        def joint_loss(batch: list, _: object) -> Tensor:
            inputs, rows = zip(*batch, strict=True)
            parts, wholes = model(inputs)
            own_steps = [step for row in rows for step in row.subactivities]
            return _cross_entropy(parts, own_steps) + _cross_entropy(wholes, rows)

        def step_loss(batch: list, _: object) -> Tensor:
            inputs, rows = zip(*batch, strict=True)
            return _cross_entropy(model.subactivities(inputs)[2], rows)

        def activity_loss(batch: list, _: object) -> Tensor:
            embeddings, rows = zip(*batch, strict=True)
            return _cross_entropy(model.activity_head(list(map(model.narrow, embeddings)))[1], rows)

        if self.cross:
            yield Stage(adam(), activities, self.activity_batch, joint_loss, both, clip_norm=1.0)
        else:
            first = partial(_validation_score, ["sub-activity"])
            yield Stage(adam(), steps, self.batch, step_loss, first, lambda pair: len(pair[0]))
            with torch.no_grad():
                embedded = [(model.eval().subactivities(inputs)[1], row) for inputs, row in activities]
            yield Stage(adam(), embedded, self.activity_batch, activity_loss, both)

    def measure(self, recordings: Sequence[Recording]) -> Scores:
        found = [self.model([inputs]) for inputs in self._inputs(recordings)]
        steps, wholes = (torch.cat(level).cpu() for level in zip(*found, strict=True))
        scores = _scores(recordings, "subactivities", steps)  # The authors rank these by raw logits.
        return scores | _scores(recordings, "activities", wholes.softmax(1))


def class_shares(train: Sequence[Recording], held: Sequence[Recording]) -> Scores:
    """The baseline with no input: every item gets the classes' shares of the training set."""
    scores: Scores = {}
    for level in LEVEL_NAMES:
        known, truth = ([row.class_id for row in rows_of(some, level)] for some in (train, held))
        if truth:
            counts = np.bincount(known, minlength=max(truth) + 1)
            scores |= _scores(held, level, np.tile(counts, (len(truth), 1)))
    return scores


def _cross_entropy(logits: Tensor, rows: Sequence[Any]) -> Tensor:
    """Against the classes of annotated rows."""
    return nn.functional.cross_entropy(logits, torch.tensor([row.class_id for row in rows]).to(logits.device))


def _scores(recordings: Sequence[Recording], level: Level, predictions: Any) -> Scores:
    """From (rows, classes). The keys are such as "event.top_1"."""
    found = classification_scores([row.class_id for row in rows_of(recordings, level)], predictions)
    return {f"{LEVEL_NAMES[level]}.{name}": value for name, value in found.items()}


def _validation_score(levels: Sequence[str], scores: Scores) -> float:
    """The mean of top-1 and mAP, because top-1 alone moves in large jumps on so few items."""
    return fmean(scores[f"{level}.{name}"] for level in levels for name in ("top_1", "map"))
