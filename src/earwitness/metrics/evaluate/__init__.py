"""`earwitness evaluate`, and `earwitness.evaluate` in Python."""

from inspect import signature
from pathlib import Path
from typing import Any, Literal

import numpy as np

from earwitness.errors import UsageError
from earwitness.metrics.evaluate.captions import evaluate_captions
from earwitness.metrics.evaluate.events import evaluate_events
from earwitness.metrics.evaluate.labels import evaluate_classes, evaluate_sequences
from earwitness.metrics.evaluate.report import Report
from earwitness.timeline import Timeline

Kind = Literal["captions", "events", "classes", "sequences"]
_KINDS: dict[str, Any] = {
    each.__name__.removeprefix("evaluate_"): each
    for each in (evaluate_captions, evaluate_events, evaluate_classes, evaluate_sequences)
}


def _is_listed(side: Any) -> bool:
    """Whether it is a list of plain values. Paths and timelines have names of their own."""
    return isinstance(side, list | tuple | np.ndarray) and not any(
        isinstance(x, Path | Timeline) for x in side
    )


def evaluate(kind: Kind, reference: Any, estimate: Any = None, **options: Any) -> Report:
    """Score an estimate against a reference, as `earwitness evaluate KIND --format json` does.

    Each side is a path, a timeline, or plain values: a dict by name, or a list with an item for each clip.
    `options` are the command's flags, such as `quick=True` or `collar=0.5`. docs/evaluation.md has examples.
    """
    if kind not in _KINDS:
        raise UsageError(f"there is no score of {kind!r}; choose from {', '.join(_KINDS)}")
    if unknown := options.keys() - signature(_KINDS[kind]).parameters:
        raise UsageError(f"evaluating {kind} takes no {min(unknown)}")
    # Lists are paired by their places, so one missing item would shift all the rest.
    if _is_listed(reference) and _is_listed(estimate) and len(reference) != len(estimate):
        raise UsageError(f"the reference has {len(reference)} items, but the estimate {len(estimate)}")
    return _KINDS[kind](reference, estimate, **options)
