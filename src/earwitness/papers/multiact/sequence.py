"""The paper's third task (Table 4): list an activity's sub-activities in order, with Conformer-CTC."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from earwitness.metrics.classes import activity_error_rate
from earwitness.papers.multiact.corpus import Recording, rows_of
from earwitness.papers.multiact.task import Scores, Stage, Task, padded
from earwitness.training.baselines import constant_sequence

BLANK = 0
WINDOW_FRAMES = 700  # of decoding


def _feed_forward(width: int, dropout: float) -> nn.Sequential:
    expand = nn.Linear(width, 4 * width), nn.SiLU(), nn.Dropout(dropout)
    project = nn.Linear(4 * width, width), nn.Dropout(dropout)
    return nn.Sequential(nn.LayerNorm(width), *expand, *project)


class Convolution(nn.Module):
    def __init__(self, width: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.gate = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GLU())
        self.depthwise = nn.Parameter(torch.empty(width, kernel).uniform_(-(kernel**-0.5), kernel**-0.5))
        self.norm = nn.BatchNorm1d(width)
        self.mix = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.Dropout(dropout))

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        steps, kernel = x.shape[1], self.depthwise.shape[1]
        edged = nn.functional.pad(self.gate(x) * real[..., None], (0, 0, kernel // 2, kernel // 2))
        # A sum of shifts, since on a CPU Conv1d is slow to prepare for each new length.
        x = torch.zeros_like(x)
        for shift, weight in enumerate(self.depthwise.T):
            x = x.addcmul(edged[:, shift : shift + steps], weight)
        # Only real steps enter the batch statistics, and one step has none.
        self.norm.train(self.training and int(real.sum()) > 1)
        return torch.zeros_like(x).index_put((real,), self.mix(self.norm(x[real])))


class ConformerLayer(nn.Module):
    def __init__(self, width: int, heads: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.before, self.after = _feed_forward(width, dropout), _feed_forward(width, dropout)
        self.attention_norm, self.norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads, dropout, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        self.convolution = Convolution(width, kernel, dropout)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        x = x + self.before(x) / 2
        normed = self.attention_norm(x)
        x = x + self.dropout(self.attention(normed, normed, normed, ~real, need_weights=False)[0])
        x = x + self.convolution(x, real)
        return self.norm(x + self.after(x) / 2)


class ConformerCTC(nn.Module):
    def __init__(
        self, inputs: int, classes: int, *, width: int, layers: int, heads: int, kernel: int, dropout: float
    ) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(inputs, width), nn.Dropout(dropout))
        self.layers = nn.ModuleList(ConformerLayer(width, heads, kernel, dropout) for _ in range(layers))
        self.classify = nn.Linear(width, classes + 1)

    def forward(self, features: Tensor, real: Tensor) -> Tensor:
        """(batch, steps, inputs) -> log-probabilities (batch, steps, 1 + classes), the blank first."""
        x = self.embed(features)
        for layer in self.layers:
            x = layer(x, real)
        return self.classify(x).log_softmax(-1)

    def loss(self, examples: Sequence[tuple[Tensor, Sequence[int]]]) -> Tensor:
        """The CTC loss of pairs of (steps, inputs) and their classes in order."""
        (features, real), labels = padded([pair[0] for pair in examples]), [pair[1] for pair in examples]
        targets = torch.tensor([label + 1 for row in labels for label in row], device=features.device)
        lengths = torch.tensor([len(row) for row in labels])
        scores = self(features, real).transpose(0, 1)
        return nn.functional.ctc_loss(scores, targets, real.sum(1), lengths, BLANK, zero_infinity=True)

    def decode(self, features: Tensor, window: int) -> list[tuple[int, int, float]]:
        """Greedy decoding of (steps, inputs) in half-overlapping windows.

        Returns (class, step, probability) where each label is first emitted. Equal neighbours merge, within a
        window and across two.
        """
        hop = max(1, window // 2)
        found: list[tuple[int, int, float]] = []
        for first in range(0, max(1, len(features) - window + hop), hop):
            part = features[None, first : first + window]
            scores, best = self(part, torch.ones_like(part[..., 0], dtype=torch.bool))[0].max(-1)
            for step, (symbol, score) in enumerate(zip(best.tolist(), scores.exp().tolist(), strict=True)):
                if symbol != BLANK and (not found or found[-1][0] != symbol - 1):
                    found.append((symbol - 1, first + step, score))
        return found


class SequenceModel(Task):
    """It learns from every run of `context` sub-activities; from whole activities if shorter, or with none.

    With `even`, epochs and batches are counted in sub-activities and not in runs. Every context then costs
    the same, where the paper's cost grows with the context.
    """

    kind = "multiact Conformer-CTC"

    context: int | None
    even: bool

    def build(self, saved: dict[str, Any]) -> ConformerCTC:
        return ConformerCTC(self.source.width, len(self.source.taxonomy.subactivities), **self.network)

    def stages(self, recordings: Sequence[Recording]) -> Iterator[Stage]:
        examples = []
        for track, steps in ((r.track, a.subactivities) for r in recordings for a in r.activities):
            size = min(self.context or len(steps), len(steps))
            for run in (steps[first : first + size] for first in range(len(steps) - size + 1)):
                values = track.pooled(self.pool).span(run[0].start, max(step.end for step in run))
                examples.append((values, [step.class_id for step in run]))
        mean_run = fmean(len(labels) for _, labels in examples)
        count = round(len(rows_of(recordings, "subactivities")) / mean_run)
        yield Stage(
            torch.optim.Adam(self.model.parameters(), self.rate, fused=True),
            examples,
            max(1, round(self.batch / mean_run)) if self.even else self.batch,
            lambda batch, _: self.model.loss(batch),
            lambda scores: -scores["aer"],
            length=lambda example: len(example[0]),
            count=min(count, len(examples)) if self.even else None,
        )

    def decode(self, values: Tensor) -> list[tuple[int, int, float]]:
        """(class, step, probability) of each label emitted, from features that are pooled already."""
        return self.model.decode(values.to(self.device), WINDOW_FRAMES // self.pool)

    def measure(self, recordings: Sequence[Recording]) -> Scores:
        spans = (r.track.pooled(self.pool).span(a.start, a.end) for r in recordings for a in r.activities)
        found = [[label for label, *_ in self.decode(span)] for span in spans]
        return {"aer": activity_error_rate(_orders(recordings), found)}


def constant_error(train: Sequence[Recording], held: Sequence[Recording]) -> float:
    """The baseline with no input: the error rate of giving every activity one sequence."""
    return activity_error_rate(truth := _orders(held), [constant_sequence(_orders(train))] * len(truth))


def _orders(recordings: Sequence[Recording]) -> list[list[int]]:
    return [[step.class_id for step in a.subactivities] for a in rows_of(recordings, "activities")]
