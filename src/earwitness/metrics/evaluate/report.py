"""The result of an evaluation."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

from earwitness.errors import EarwitnessError
from earwitness.io.names import match_names


class Report(dict[str, float]):
    """The scores by key. `unavailable` says why any is missing; `notes` say what was left out."""

    def __init__(self) -> None:
        self.unavailable: dict[str, str] = {}
        self.notes: list[str] = []

    def add(self, scores: Mapping[str, float]) -> Self:
        for name, value in scores.items():
            if math.isfinite(value):
                self[name] = value
            elif math.isinf(value):
                self.unavailable[name] = "the estimate is perfect, or perfectly wrong"
            else:
                self.unavailable[name] = "the reference has no case that it measures"
        return self

    def attempt(self, name: str, score: Callable[..., float | Mapping[str, float]], *inputs: object) -> None:
        try:
            self.add(result if isinstance(result := score(*inputs), Mapping) else {name: result})
        except EarwitnessError as error:
            self.unavailable[name] = str(error)

    def pair(self, truth: Mapping[str, Any], given: Mapping[str, Any], side: str, if_missing: str) -> dict:
        """What `side` has `given`, under the reference's names. Names that only one side has are noted."""
        wanted, names = list(truth), list(given)
        if not names:
            raise EarwitnessError(f"{side}: there is nothing in it to score")
        if not (pairs := match_names(wanted, names)):
            cause = f"no name matches the reference's: {names[0]!r} against {wanted[0]!r}"
            if "" in (*wanted, *names):
                cause = "one table has several recordings, so the other needs a filename column"
            raise EarwitnessError(f"{side}: {cause}")
        self.note_absent(f"{side} lacks", wanted, pairs.__contains__, "names", if_missing)
        self.note_absent("the reference lacks", names, {*pairs.values()}.__contains__, "names", "not scored")
        return {name: given[own] for name, own in pairs.items()}

    def note_unknown_labels(self, labels: set[str], is_known: Callable[[str], bool], effect: str) -> None:
        self.note_absent("the reference never has", sorted(labels), is_known, "estimated labels", effect)

    def note_absent(
        self, subject: str, names: Collection[str], has: Callable[[str], object], noun: str, effect: str
    ) -> None:
        """Add a note such as "the reference lacks 2 of 90 names, such as 'a.wav': not scored"."""
        if absent := [name for name in names if not has(name)]:
            example = f", such as {absent[0]!r}" if absent[0] else ""
            self.notes.append(f"{subject} {len(absent)} of {len(names)} {noun}{example}: {effect}")
