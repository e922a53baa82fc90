"""`earwitness evaluate`, and `earwitness.evaluate` in Python."""

from inspect import signature
from typing import Any, Literal

from earwitness.errors import UsageError
from earwitness.metrics.evaluate.captions import evaluate_captions
from earwitness.metrics.evaluate.events import evaluate_events
from earwitness.metrics.evaluate.labels import evaluate_classes, evaluate_sequences
from earwitness.metrics.evaluate.report import Report

Kind = Literal["captions", "events", "classes", "sequences"]
_KINDS: dict[str, Any] = {
    each.__name__.removeprefix("evaluate_"): each
    for each in (evaluate_captions, evaluate_events, evaluate_classes, evaluate_sequences)
}


def evaluate(kind: Kind, reference: Any, estimate: Any = None, **options: Any) -> Report:
    """Score an estimate against a reference, as `earwitness evaluate KIND --format json` does.

    Each side is a path, a timeline, or plain values: a dict by name, or a list with an item for each clip.
    `options` are the command's flags, such as `quick=True` or `collar=0.5`. docs/evaluation.md has examples.
    """
    if kind not in _KINDS:
        raise UsageError(f"there is no score of {kind!r}; choose from {', '.join(_KINDS)}")
    if unknown := options.keys() - signature(_KINDS[kind]).parameters:
        raise UsageError(f"evaluating {kind} takes no {min(unknown)}")
    return _KINDS[kind](reference, estimate, **options)
