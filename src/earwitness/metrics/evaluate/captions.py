"""`earwitness evaluate captions`."""

from collections import Counter
from pathlib import Path
from typing import Any

from earwitness.errors import EarwitnessError
from earwitness.formats.label_tables import is_grounding, read_captions, read_grounding
from earwitness.metrics import external
from earwitness.metrics.captions import caption_scores, tag_counts, temporal_scores
from earwitness.metrics.evaluate.inputs import Side
from earwitness.metrics.evaluate.report import Report
from earwitness.metrics.order import order_against_captions, order_against_events
from earwitness.timeline import Event


def evaluate_captions(
    reference: Any, estimate: Any, *, events: Any = None, summaries: bool = False, quick: bool = False
) -> Report:
    """The reference may be a list of several `Path`s. With no estimate, only its tags are counted."""
    several = isinstance(reference, list) and reference and isinstance(reference[0], Path)
    sides, report = [Side(one, "reference") for one in (reference if several else [reference])], Report()
    field = "summary" if summaries else "caption"
    tables = [{name: texts for name, texts in _read(side, field).items() if any(texts)} for side in sides]
    for side, table in zip(sides, tables, strict=True):
        if not table:
            raise EarwitnessError(f"{side.name}: holds no captions")
    truth = {name: texts for table in tables for name, texts in table.items()}
    if estimate is None:
        captions = [caption for table in tables for texts in table.values() for caption in texts]
        report.add({"clips": sum(map(len, tables))} | _tags("reference", captions))
        return report
    given = _read_estimate(estimate := Side(estimate, "estimate"), field, sides[0])
    pairs = report.pair(truth, given, estimate.name, "not scored")
    said, wanted = [given[name] for name in pairs.values()], [truth[name] for name in pairs]
    report.add(caption_scores(said, wanted))
    if len(said) == 1:
        del report["cider_d"]
        report.unavailable["cider_d"] = "it weighs words by their rarity among clips, so it needs two or more"
    for scorer in () if quick else (external.meteor, external.spice, external.fense_no_penalty):
        report.attempt(scorer.__name__, scorer, said, wanted)
    report.add(temporal_scores(said, wanted))
    if source := events or next(
        (side.table for side in sides if side.table and is_grounding(side.table)), None
    ):
        report.add(_order_by_timestamps(dict(zip(pairs, said, strict=True)), Side(source, "events"), report))
    else:
        report.add(order_against_captions(said, wanted))
    references = [caption for captions in wanted for caption in captions]
    report.add({"clips": len(said)} | _tags("reference", references) | _tags("estimate", said))
    return report


def _tags(side: str, captions: list[str]) -> dict[str, float]:
    return {f"{side}_tag_{tag}": count for tag, count in enumerate(tag_counts(captions))}


def _read(side: Side, field: str) -> dict[str, list[str]]:
    if side.table:
        clips = read_captions(side.table)
        uses = Counter(clip.name for clip in clips)
        return {
            f"{c.name}_{c.start_seconds or 0:g}" if uses[c.name] > 1 else c.name: c.captions for c in clips
        }
    if side.timelines:
        return {
            name: [one.summary if field == "summary" else " ".join(caption.text for caption in one.captions)]
            for name, one in side.timelines.items()
        }
    plain = {
        name: [one] if isinstance(one, str) else one for name, one in side.values(str | list[str]).items()
    }
    return plain | {activity.id: [getattr(activity, field)] for activity in side.activities}


def _read_estimate(side: Side, field: str, reference: Side) -> dict[str, str]:
    texts = {}
    # A timeline does not know MultiAct's activity ids: take the activity that overlaps most.
    for true, timeline in reference.by_activity(side.timelines):
        found = [
            (own.overlap(true), getattr(own, field)) for own in timeline.activities if own.overlap(true) > 0
        ]
        texts[true.id] = max(found, default=(0, ""))[1]
    for name, captions in {} if texts else _read(side, field).items():
        if len(set(captions)) > 1:
            raise EarwitnessError(
                f"{side.name}: {name!r} has {len(captions)} captions, but an estimate has one"
            )
        texts[name] = "".join(captions[:1])
    return texts


def _order_by_timestamps(said: dict[str, str], side: Side, report: Report) -> dict[str, float]:
    timed: dict[str, list[Event]] = {}
    if side.table and is_grounding(side.table):
        for caption in read_grounding(side.table):
            timed.setdefault(caption.youtube_id, []).extend(caption.events)
    else:
        timed = side.spans("events", report.notes)
    pairs = report.pair(said, timed, side.name, "left out of the order scores")
    return order_against_events([said[name] for name in pairs], [timed[name] for name in pairs.values()])
