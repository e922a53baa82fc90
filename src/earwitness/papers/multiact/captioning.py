"""The paper's fourth task (Table 5): caption or summarise an activity, from its audio and a cue."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, groupby
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from earwitness.formats.multiact import AnnotatedActivity, events_of
from earwitness.metrics.captions import caption_scores
from earwitness.networks.checkpoints import to_device
from earwitness.ontology.taxonomy import Level, Taxonomy
from earwitness.papers.multiact import dual_bart
from earwitness.papers.multiact.attention import padded
from earwitness.papers.multiact.corpus import Recording
from earwitness.papers.multiact.dual_bart import DualBart
from earwitness.papers.multiact.features import FeatureTrack
from earwitness.papers.multiact.task import Scores, Stage, Task, device_of

LINKS = ("then", "next", "after that", "and then")

Target = Literal["caption", "summary"]
CueParts = tuple[str, Sequence[Any], Sequence[Any]]
"""What a cue is made from: an activity's label, its sub-activities and its events."""


def cue(taxonomy: Taxonomy, level: Level, parts: CueParts) -> str:
    """One template sentence, which is also the rule baseline."""

    def phrase(level: Level, name: str) -> str:
        return getattr(taxonomy.find(level, name), "phrase", "") or name

    rows = {"activities": (), "subactivities": parts[1], "events": parts[2]}[level]
    phrases = [phrase(level, name) for name, _ in groupby(row.label for row in rows)]
    if len(phrases) > 1:
        between = [f"{link} {phrase}" for link, phrase in zip(cycle(LINKS), phrases[1:-1])]
        phrases = [f"first {phrases[0]}", *between, f"and finally {phrases[-1]}"]
    return ", ".join([f"During {phrase('activities', parts[0])}", *phrases]) + "."


def true_parts(activity: AnnotatedActivity) -> CueParts:
    return activity.label, activity.subactivities, events_of([activity])


def described(
    recordings: Sequence[Recording], target: Target
) -> list[tuple[Recording, AnnotatedActivity, str]]:
    """The activities that have such a text, each with its recording and that text."""
    return [(r, a, text) for r in recordings for a in r.activities if (text := getattr(a, target).strip())]


@dataclass(kw_only=True)
class TextGenerator(Task):
    """`bart` is a pretrained model's name or folder, or else the sizes of one to train from nothing."""

    target: Target
    cue_level: Level | None
    bart: str | dict[str, int]
    most_frames: int
    most_tokens: int

    def build(self, saved: dict[str, Any]) -> DualBart:
        return DualBart(*dual_bart.restored(saved), self.source.width, **self.network)

    def to_save(self, model: DualBart) -> dict[str, Any]:
        return {"bart": model.bart.config.to_dict(), "tokenizer": model.tokenizer.to_str()}

    def begin(self, recordings: Sequence[Recording]) -> DualBart:
        texts = [text for _, *pair in self._examples(recordings) for text in pair]
        if not isinstance(self.bart, str):
            return DualBart(*dual_bart.untrained(self.bart, texts), self.source.width, **self.network)
        model = DualBart(*dual_bart.pretrained(self.bart), self.source.width, **self.network)
        # The pretrained decoder expects much smaller states than a new LayerNorm gives. With those,
        # its loss starts at 10 and not 4, and it forgets its English before it learns to ignore them.
        torch.nn.init.constant_(model.get_parameter(f"layers.{len(model.layers) - 1}.norm2.weight"), 0.05)
        return model

    def stages(self, model: DualBart, recordings: Sequence[Recording]) -> Iterator[Stage]:
        yield Stage(
            torch.optim.AdamW(model.parameters(), self.rate, fused=True),
            self._examples(recordings),
            self.batch,
            lambda batch, _: (*self._inputs(model, batch), self._tokens(model, [text for *_, text in batch])),
            model,
            # CIDEr is 0 for a fold of one activity, where ROUGE-L still tells epochs apart.
            lambda scores: scores["cider_d"] + scores["rouge_l"],
            length=lambda example: len(example[2]),
            rate_factor=lambda step, steps: 1 - step / steps,
        )

    def write(self, model: DualBart, track: FeatureTrack, activity: Any, parts: CueParts) -> str:
        """From a track that is pooled already."""
        inputs = self._inputs(model, [(track.span(activity.start, activity.end), self._cue(parts), "")])
        features, real, words = to_device(inputs, device_of(model))
        tokens = model.generate(features, real, words, self.most_tokens)
        return " ".join(model.tokenizer.decode(tokens[0].tolist()).split())

    def measure(self, model: DualBart, recordings: Sequence[Recording]) -> Scores:
        rows = described(recordings, self.target)
        written = [self.write(model, r.pooled(self.pool), one, true_parts(one)) for r, one, _ in rows]
        return caption_scores(written, [[text] for *_, text in rows])

    def _cue(self, parts: CueParts) -> str:
        return cue(self.source.taxonomy, self.cue_level, parts) if self.cue_level else ""

    def _examples(self, recordings: Sequence[Recording]) -> list[tuple[Tensor, str, str]]:
        """Each activity's features, true cue and reference."""
        rows = described(recordings, self.target)
        return [
            (r.pooled(self.pool).span(a.start, a.end), self._cue(true_parts(a)), text) for r, a, text in rows
        ]

    def _tokens(self, model: DualBart, texts: Sequence[str]) -> Tensor:
        model.tokenizer.enable_truncation(self.most_tokens)
        rows = [torch.tensor(model.tokenizer.encode(text).ids) for text in texts]
        return pad_sequence(rows, batch_first=True, padding_value=model.bart.config.pad_token_id)

    def _inputs(self, model: DualBart, batch: Sequence[tuple[Tensor, str, str]]) -> tuple[Any, ...]:
        # An activity that is too long is thinned, so that its end is still heard.
        features, real = padded([span[:: math.ceil(len(span) / self.most_frames)] for span, *_ in batch])
        return features, real, self._tokens(model, [cue for _, cue, _ in batch]) if self.cue_level else None
