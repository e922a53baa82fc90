"""`earwitness evaluate`, and `earwitness.evaluate` in Python: pairs the two sides by name and scores them."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from inspect import signature
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from earwitness.errors import EarwitnessError, UsageError, checked
from earwitness.io.names import match_names
from earwitness.io.tables import label_key
from earwitness.metrics import events as detection
from earwitness.metrics import external, order
from earwitness.metrics.captions import caption_scores, tag_counts, temporal_scores
from earwitness.metrics.classes import activity_error_rate, classification_scores, tagging_scores
from earwitness.metrics.evaluate.inputs import Side, read_frames
from earwitness.ontology.audioset import sound_key
from earwitness.ontology.taxonomy import Level
from earwitness.timeline import Event, Timeline

Kind = Literal["captions", "events", "classes", "sequences"]
MOST_SEGMENTS = 10_000_000

_WORDS = {"map": "mAP", "mpca": "mPCA", "mauc": "mAUC", "iou": "at IoU"}
_WHOLE = {"rouge_l": "ROUGE-L", "cider_d": "CIDEr-D", "acc_temp": "ACC_temp", "f1_temp": "F1_temp"}
_WHOLE |= {"fense_no_penalty": "FENSE (no penalty)", "d_prime": "d-prime"}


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


def evaluate(kind: Kind, reference: Any, estimate: Any = None, **options: Any) -> Report:
    """Score an estimate against a reference, as `earwitness evaluate KIND --format json` does.

    Each side is a path, a timeline, or plain values: a dict by name, or a list with an item for each clip.
    `options` are the command's flags, such as `quick=True` or `collar=0.5`. docs/evaluation.md has examples.
    """
    if kind not in _KINDS:
        raise UsageError(f"there is no score of {kind!r}; choose from {', '.join(_KINDS)}")
    if unknown := options.keys() - signature(_KINDS[kind]).parameters:
        raise UsageError(f"evaluating {kind} takes no {min(unknown)}")
    checked(Level, options.get("level", "events"), "level")  # type: ignore[arg-type]
    # Lists are paired by index, so one missing item would shift all the rest.
    if _is_plain_list(reference) and _is_plain_list(estimate) and len(reference) != len(estimate):
        raise UsageError(f"the reference has {len(reference)} items, but the estimate {len(estimate)}")
    return _KINDS[kind](reference, estimate, **options)


def _is_plain_list(side: Any) -> bool:
    """Paths and timelines are not plain: they have names of their own."""
    is_list = isinstance(side, list | tuple | np.ndarray)
    return is_list and not any(isinstance(item, Path | Timeline) for item in side)


def _captions(
    reference: Any, estimate: Any, *, events: Any = None, summaries: bool = False, quick: bool = False
) -> Report:
    """The reference may be a list of several `Path`s. With no estimate, only its tags are counted."""
    several = isinstance(reference, list) and reference and isinstance(reference[0], Path)
    sides, report = [Side(one, "reference") for one in (reference if several else [reference])], Report()
    field, clips = "summary" if summaries else "caption", []
    for side in sides:
        if not (own := [(name, texts) for name, texts in side.captions(field).items() if any(texts)]):
            raise EarwitnessError(f"{side.name}: holds no captions")
        clips += own
    if estimate is None:
        return report.add({"clips": len(clips)} | _tags("reference", [texts for _, texts in clips]))
    truth, estimate = dict(clips), Side(estimate, "estimate")
    given = report.pair(truth, estimate.estimated_captions(field, sides[0]), estimate.name, "not scored")
    said, wanted = list(given.values()), [truth[name] for name in given]
    report.add(caption_scores(said, wanted))
    if len(said) == 1:
        del report["cider_d"]
        report.unavailable["cider_d"] = "it weighs words by their rarity among clips, so it needs two or more"
    for scorer in () if quick else (external.meteor, external.spice, external.fense_no_penalty):
        report.attempt(scorer.__name__, scorer, said, wanted)
    report.add(temporal_scores(said, wanted))
    if timing := Side(events, "events") if events else next((s for s in sides if s.is_grounding), None):
        effect = "left out of the order scores"
        timed = report.pair(given, timing.timestamps(report.notes), timing.name, effect)
        report.add(order.order_against_events([given[name] for name in timed], list(timed.values())))
    else:
        report.add(order.order_against_captions(said, wanted))
    return report.add({"clips": len(said)} | _tags("reference", wanted) | _tags("estimate", [said]))


def _tags(side: str, clips: list[list[str]]) -> dict[str, float]:
    counts = tag_counts(caption for captions in clips for caption in captions)
    return {f"{side}_tag_{tag}": count for tag, count in enumerate(counts)}


def _events(
    reference: Any,
    estimate: Any,
    *,
    level: Level = "events",
    scores: Path | str | None = None,
    durations: Any = None,
    collar: float = 0.2,
    offset_share: float = 0.2,
    segment: float = 1.0,
    quick: bool = False,
) -> Report:
    if not (0 <= collar < math.inf and 0 <= offset_share < math.inf and 0 < segment < math.inf):
        raise UsageError("--collar and --offset-share are 0 or more, and --segment more than 0")
    reference, estimate, report = Side(reference, "reference"), Side(estimate, "estimate"), Report()
    truth = {name: _keyed(events) for name, events in reference.spans(level, report.notes).items()}
    if not (labels := sorted({event.label for events in truth.values() for event in events})):
        raise EarwitnessError(f"{reference.name}: holds no {level}")
    if given := estimate.spans(level, report.notes):
        given = report.pair(truth, given, estimate.name, "scored as having no events")
    found = {name: _keyed(given.get(name, [])) for name in truth}
    said = {event.label for events in given.values() for event in events}
    report.note_unknown_labels(said, lambda label: sound_key(label) in labels, "scored as false")

    frames = read_frames(Path(scores), list(truth), labels) if scores else {}
    seconds = _matched(truth, {name: timeline.duration for name, timeline in estimate.timelines.items()})
    seconds |= {name: float(table.times[-1]) for name, table in frames.items()}
    seconds |= _matched(truth, Side(durations or {}, "durations").durations())
    known = {name for name in seconds if seconds[name] > 0}
    effect = "d-prime and PSDS take them to end with their last event; give --durations"
    report.note_absent("no duration is known for", truth, known.__contains__, "recordings", effect)
    ends = {n: max((e.end for e in truth[n] + found[n]), default=0.0) for n in truth if n not in known}
    # A recording with no events at all is taken to be as long as the others are on average.
    usual = sum(ends.values()) / max(1, sum(map(bool, ends.values()))) or 1.0
    seconds |= {name: end or usual for name, end in ends.items()}
    if sum(seconds.values()) / segment > MOST_SEGMENTS:
        raise EarwitnessError(f"{reference.name}: over {MOST_SEGMENTS:,} segments: are all times in seconds?")
    if not frames:
        frames = {name: detection.scores_of_events(found[name], labels, seconds[name]) for name in truth}

    report.add(detection.event_scores(truth, found, collar, offset_share))
    report.add(detection.segment_scores(truth, found, seconds, segment))
    by_iou = detection.detection_map(truth, found)
    report.add({"map": by_iou.pop("mean")} | {f"map_iou_{iou}": score for iou, score in by_iou.items()})
    report.add({"d_prime": detection.segment_d_prime(truth, frames, segment)})
    if not quick:
        report.attempt("psds", external.psds, truth, frames)
    report.add({"recordings": len(truth), "classes": len(labels)})
    return report.add({"reference_events": _count(truth), "estimate_events": _count(found)})


def _keyed(events: list[Event]) -> list[Event]:
    """With labels that are equal however they were cased or punctuated."""
    return [event.model_copy(update={"label": sound_key(event.label)}) for event in events]


def _matched(truth: dict[str, Any], seconds: dict[str, float]) -> dict[str, float]:
    return {name: seconds[own] for name, own in match_names(list(truth), list(seconds)).items()}


def _count(side: dict[str, list]) -> int:
    return sum(map(len, side.values()))


def _classes(reference: Any, estimate: Any, *, level: Level = "events") -> Report:
    reference, estimate = Side(_rows(reference), "reference"), Side(_rows(estimate), "estimate")
    truth = {name: [k for k, on in some.items() if on > 0] for name, some in reference.classes(level).items()}
    if not any(truth.values()):
        raise EarwitnessError(f"{reference.name}: holds no labels")
    given = (report := Report()).pair(truth, estimate.classes(level), estimate.name, "not scored")
    wanted = sorted({label for name in given for label in truth[name]})
    said = {sound_key(label) for labels in given.values() for label in labels}
    subject = f"{estimate.name} never gives"
    report.note_absent(subject, wanted, lambda label: sound_key(label) in said, "true classes", "ranked last")

    columns = {key: index for index, key in enumerate(sorted(said | set(map(sound_key, wanted))))}
    present = np.zeros((len(given), len(columns)), dtype=bool)
    scores = np.full(present.shape, -np.inf)
    for row, (name, own) in enumerate(given.items()):
        present[row, [columns[sound_key(label)] for label in truth[name]]] = True
        scores[row, [columns[sound_key(label)] for label in own]] = list(own.values())

    if (present.sum(axis=1) == 1).all():
        report.add(classification_scores(present.argmax(axis=1), scores))
        report["top_1_constant"] = float(present.mean(axis=0).max())
    else:
        report.notes.append("some items have several true labels or none, so top-k and mPCA do not apply")
    counts = {"items": len(given), "classes": int(present.any(axis=0).sum())}
    return report.add(tagging_scores(present, scores) | counts)


def _rows(source: Any) -> Any:
    """An array of (items, classes) holds a score for each class, whose label is its column's number."""
    return [dict(enumerate(row)) for row in source.tolist()] if getattr(source, "ndim", 0) == 2 else source


def _steps(reference: Any, estimate: Any) -> Report:
    reference, estimate, report = Side(reference, "reference"), Side(estimate, "estimate"), Report()
    if not any((truth := reference.sequences(report.notes)).values()):
        raise EarwitnessError(f"{reference.name}: holds no steps")
    if given := estimate.sequences(report.notes, reference):
        given = report.pair(truth, given, estimate.name, "scored as empty")
    wanted, said = ([list(map(label_key, side.get(name, []))) for name in truth] for side in (truth, given))
    known, labels = set().union(*wanted), set().union(*given.values())
    report.note_unknown_labels(labels, lambda label: label_key(label) in known, "scored as errors")
    report.add({"aer": activity_error_rate(wanted, said), "sequences": len(wanted)})
    return report.add({"reference_steps": _count(truth), "estimate_steps": _count(given)})


_KINDS: dict[str, Any] = {"captions": _captions, "events": _events, "classes": _classes, "sequences": _steps}


def title(key: str) -> str:
    """`bleu_4` is "BLEU-4", and `map_iou_0.5` is "mAP at IoU 0.5"."""
    words = re.sub(r"^(bleu|top|psds) ", r"\1-", " ".join(_WORDS.get(word, word) for word in key.split("_")))
    return _WHOLE.get(key) or re.sub(r"\b(bleu|psds|meteor|spice|aer|f1)\b", lambda w: w[0].upper(), words)
