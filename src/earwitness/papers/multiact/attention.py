"""ASF-Atten and ASF-CrossAtten: name sub-activities from their events, and activities from those."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence, pad_sequence

from earwitness.papers.multiact.slowfast import FAST_MAP, SLOW_MAP

MAP_SIZES = [prod(SLOW_MAP), prod(FAST_MAP)]


def padded(sequences: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Sequences of (steps, width) -> (batch, longest, width), and (batch, longest), true on real steps."""
    batch = pad_sequence(list(sequences), batch_first=True)
    lengths = torch.tensor([len(sequence) for sequence in sequences], device=batch.device)
    return batch, torch.arange(batch.shape[1], device=batch.device) < lengths[:, None]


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
    """Both of the paper's models; `cross` adds CrossAtten's look back at the events.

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
        found = nn.functional.scaled_dot_product_attention(
            self.query(steps)[:, None], self.key(events), self.value(events), real[:, None]
        )
        return self.norm(steps + found[:, 0])
