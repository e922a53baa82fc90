"""Captions and summaries of an activity, from its audio and a cue."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.optim.lr_scheduler import LinearLR

from earwitness.activities.taxonomy import Level
from earwitness.datasets.multiact import AnnotatedActivity, events_of
from earwitness.errors import EarwitnessError
from earwitness.metrics.captions import caption_scores
from earwitness.models.activity_attention import padded
from earwitness.training.loop import to_device
from earwitness.training.multiact.corpus import Recording
from earwitness.training.multiact.cues import cue
from earwitness.training.multiact.task import Lesson, Scores, Task, device_of, similar_batches

if TYPE_CHECKING:
    from earwitness.models.dual_bart import DualBart

Target = Literal["caption", "summary"]
Example = tuple[Tensor, str, str]
"""Features, cue and reference."""

WRITING_BATCH = 8


def described(recordings: Sequence[Recording], target: Target) -> list[tuple[Recording, AnnotatedActivity]]:
    return [
        (r, activity) for r in recordings for activity in r.activities if getattr(activity, target).strip()
    ]


def references(recordings: Sequence[Recording], target: Target) -> list[list[str]]:
    return [[getattr(activity, target)] for _, activity in described(recordings, target)]


@dataclass(kw_only=True)
class Captioner(Task):
    """`bart` is a pretrained model's name or folder, or else the sizes of one to train from nothing."""

    target: Target
    cue_level: Level | None
    bart: str | dict[str, int]
    most_steps: int
    most_tokens: int

    def build(self, saved: dict[str, Any]) -> "DualBart":
        from earwitness.models import dual_bart

        return dual_bart.DualBart(*dual_bart.restored(saved), self.front.width, **self.network)

    def begin(self, recordings: Sequence[Recording]) -> "DualBart":
        from earwitness.models import dual_bart

        if isinstance(self.bart, str):
            try:
                parts = dual_bart.pretrained(self.bart)
            except (OSError, ValueError) as error:
                cause = str(error).strip().splitlines()[0]
                raise EarwitnessError(f"{self.bart}: cannot load BART: {cause}") from error
        else:
            texts = [text for _, *pair in self._examples(recordings) for text in pair]
            parts = dual_bart.untrained(self.bart, texts)
        return dual_bart.DualBart(*parts, self.front.width, **self.network)

    def to_save(self, model: "DualBart") -> dict[str, Any]:
        return model.description()

    def cue(self, activity: str, steps: Sequence[Any], events: Sequence[Any]) -> str:
        if self.cue_level is None:
            return ""
        parts = events if self.cue_level == "events" else steps
        return cue(self.front.taxonomy, self.cue_level, activity, [part.label for part in parts])

    def _examples(self, recordings: Sequence[Recording]) -> list[Example]:
        return [
            (
                recording.pooled(self.pool).span(activity.start, activity.end),
                self.cue(activity.label, activity.subactivities, events_of([activity])),
                getattr(activity, self.target).strip(),
            )
            for recording, activity in described(recordings, self.target)
        ]

    def _tokens(self, model: "DualBart", texts: Sequence[str]) -> Tensor:
        model.tokenizer.enable_truncation(self.most_tokens)
        rows = [torch.tensor(model.tokenizer.encode(text).ids) for text in texts]
        return pad_sequence(rows, batch_first=True, padding_value=model.bart.config.pad_token_id)

    def _inputs(self, model: "DualBart", spans: Sequence[Tensor], cues: Sequence[str]) -> tuple[Any, ...]:
        # An activity that is too long is thinned, so that its end is still heard.
        features, real = padded([span[:: math.ceil(len(span) / self.most_steps)] for span in spans])
        return features, real, self._tokens(model, cues) if self.cue_level else None

    def lessons(self, model: "DualBart", recordings: Sequence[Recording]) -> Iterator[Lesson]:
        examples = self._examples(recordings)

        def batches(rng: np.random.Generator) -> Iterator[tuple[Any, ...]]:
            for batch in similar_batches(examples, lambda example: len(example[2]), self.batch, rng):
                spans, cues, texts = zip(*batch, strict=True)
                yield *self._inputs(model, spans, cues), self._tokens(model, texts)

        steps = math.ceil(len(examples) / self.batch)
        optimiser = torch.optim.AdamW(model.parameters(), self.rate, fused=True)
        yield Lesson(
            optimiser=optimiser,
            schedule=LinearLR(optimiser, 1.0, 0.0, steps * self.epochs),
            batches=batches,
            loss=lambda batch: model(*batch),
            # CIDEr is 0 for a fold of one activity, where ROUGE-L still tells epochs apart.
            merit=lambda scores: scores["cider_d"] + scores["rouge_l"],
            steps_per_epoch=steps,
        )

    def write(self, model: "DualBart", spans: Sequence[Tensor], cues: Sequence[str]) -> list[str]:
        """`spans` are each activity's features, pooled by `pool`."""
        texts = []
        for first in range(0, len(spans), WRITING_BATCH):
            part = slice(first, first + WRITING_BATCH)
            features, real, words = to_device(self._inputs(model, spans[part], cues[part]), device_of(model))
            texts += model.tokenizer.decode_batch(
                model.generate(features, real, words, self.most_tokens).tolist()
            )
        return [" ".join(text.split()) for text in texts]

    def write_all(
        self, model: "DualBart", recordings: Sequence[Recording], cues: Sequence[str] | None = None
    ) -> list[str]:
        """A text for each described activity, from the true cues unless others are given."""
        examples = self._examples(recordings)
        return self.write(model, [span for span, *_ in examples], cues or [true for _, true, _ in examples])

    def measure(self, model: "DualBart", recordings: Sequence[Recording]) -> Scores:
        return caption_scores(self.write_all(model, recordings), references(recordings, self.target))
