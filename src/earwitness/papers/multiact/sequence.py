"""The paper's third task (Table 4): list an activity's sub-activities in order, with Conformer-CTC."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch

from earwitness.metrics.classes import activity_error_rate
from earwitness.papers.multiact.attention import padded
from earwitness.papers.multiact.conformer import ConformerCTC
from earwitness.papers.multiact.corpus import Recording
from earwitness.papers.multiact.task import Scores, Stage, Task, device_of
from earwitness.training.baselines import constant_sequence

WINDOW_FRAMES = 700


@dataclass(kw_only=True)
class SequenceModel(Task):
    """It learns from every run of `context` sub-activities; from whole activities if shorter, or with none.

    With `even`, epochs and batches are counted in sub-activities and not in runs. Every context then costs
    the same, where the paper's cost grows with the context.
    """

    context: int | None
    even: bool

    def build(self, saved: dict[str, Any]) -> ConformerCTC:
        return ConformerCTC(self.source.width, len(self.source.taxonomy.subactivities), **self.network)

    def stages(self, model: ConformerCTC, recordings: Sequence[Recording]) -> Iterator[Stage]:
        examples = []
        for recording, steps in (
            (r, activity.subactivities) for r in recordings for activity in r.activities
        ):
            size = min(self.context or len(steps), len(steps))
            for run in (steps[first : first + size] for first in range(len(steps) - size + 1)):
                values = recording.pooled(self.pool).span(run[0].start, max(step.end for step in run))
                examples.append((values, [step.class_id for step in run]))
        mean_run = fmean(len(labels) for _, labels in examples)
        count = round(sum(len(recording.steps) for recording in recordings) / mean_run)
        yield Stage(
            torch.optim.Adam(model.parameters(), self.rate, fused=True),
            examples,
            max(1, round(self.batch / mean_run)) if self.even else self.batch,
            lambda batch, _: (*padded([values for values, _ in batch]), [labels for _, labels in batch]),
            model.loss,
            lambda scores: -scores["aer"],
            length=lambda example: len(example[0]),
            count=min(count, len(examples)) if self.even else None,
        )

    def decode(self, model: ConformerCTC, values: torch.Tensor) -> list[tuple[int, int, float]]:
        """(class, step, probability) of each label emitted, from features that are pooled already."""
        return model.decode(values.to(device_of(model)), WINDOW_FRAMES // self.pool)

    def measure(self, model: ConformerCTC, recordings: Sequence[Recording]) -> Scores:
        spans = (r.pooled(self.pool).span(a.start, a.end) for r in recordings for a in r.activities)
        found = [[label for label, *_ in self.decode(model, span)] for span in spans]
        return {"aer": activity_error_rate(_orders(recordings), found)}


def constant_error(train: Sequence[Recording], held: Sequence[Recording]) -> float:
    """The baseline with no input: the error rate of giving every activity one sequence."""
    return activity_error_rate(truth := _orders(held), [constant_sequence(_orders(train))] * len(truth))


def _orders(recordings: Sequence[Recording]) -> list[list[int]]:
    return [[step.class_id for step in a.subactivities] for r in recordings for a in r.activities]
