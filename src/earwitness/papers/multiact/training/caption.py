"""Captions and summaries of an activity, from its audio and a cue."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LinearLR

from earwitness.errors import EarwitnessError
from earwitness.formats.multiact import AnnotatedActivity, events_of
from earwitness.metrics.captions import caption_scores
from earwitness.papers.multiact.heads import Scores, Target, TextGenerator
from earwitness.papers.multiact.training.corpus import Recording
from earwitness.papers.multiact.training.task import Stage, Task, similar_batches

if TYPE_CHECKING:
    from earwitness.papers.multiact.dual_bart import DualBart

_TextExample = tuple[Tensor, str, str]
"""Features, cue and reference."""


def described(recordings: Sequence[Recording], target: Target) -> list[tuple[Recording, AnnotatedActivity]]:
    return [
        (r, activity) for r in recordings for activity in r.activities if getattr(activity, target).strip()
    ]


def references(recordings: Sequence[Recording], target: Target) -> list[list[str]]:
    return [[getattr(activity, target)] for _, activity in described(recordings, target)]


class TextGeneratorTask(TextGenerator, Task):
    def begin(self, recordings: Sequence[Recording]) -> "DualBart":
        from earwitness.papers.multiact import dual_bart

        if isinstance(self.bart, str):
            try:
                parts = dual_bart.pretrained(self.bart)
            except (OSError, ValueError) as error:
                cause = str(error).strip().splitlines()[0]
                raise EarwitnessError(f"{self.bart}: cannot load BART: {cause}") from error
        else:
            texts = [text for _, *pair in self._examples(recordings) for text in pair]
            parts = dual_bart.untrained(self.bart, texts)
        return dual_bart.DualBart(*parts, self.source.width, **self.network)

    def _examples(self, recordings: Sequence[Recording]) -> list[_TextExample]:
        return [
            (
                recording.pooled(self.pool).span(activity.start, activity.end),
                self.cue(activity.label, activity.subactivities, events_of([activity])),
                getattr(activity, self.target).strip(),
            )
            for recording, activity in described(recordings, self.target)
        ]

    def stages(self, model: "DualBart", recordings: Sequence[Recording]) -> Iterator[Stage]:
        examples = self._examples(recordings)

        def batches(rng: np.random.Generator) -> Iterator[tuple[Any, ...]]:
            for batch in similar_batches(examples, lambda example: len(example[2]), self.batch, rng):
                spans, cues, texts = zip(*batch, strict=True)
                yield *self._inputs(model, spans, cues), self._tokens(model, texts)

        steps = math.ceil(len(examples) / self.batch)
        optimiser = torch.optim.AdamW(model.parameters(), self.rate, fused=True)
        yield Stage(
            optimiser=optimiser,
            schedule=LinearLR(optimiser, 1.0, 0.0, steps * self.epochs),
            batches=batches,
            loss=lambda batch: model(*batch),
            # CIDEr is 0 for a fold of one activity, where ROUGE-L still tells epochs apart.
            validation_score=lambda scores: scores["cider_d"] + scores["rouge_l"],
            steps_per_epoch=steps,
        )

    def write_all(
        self, model: "DualBart", recordings: Sequence[Recording], cues: Sequence[str] | None = None
    ) -> list[str]:
        """A text for each described activity, from the true cues unless others are given."""
        examples = self._examples(recordings)
        return self.write(model, [span for span, *_ in examples], cues or [true for _, true, _ in examples])

    def measure(self, model: "DualBart", recordings: Sequence[Recording]) -> Scores:
        return caption_scores(self.write_all(model, recordings), references(recordings, self.target))
