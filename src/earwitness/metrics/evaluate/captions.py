"""`earwitness evaluate captions`."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from earwitness.errors import EarwitnessError
from earwitness.formats.label_tables import is_grounding, read_captions, read_grounding
from earwitness.io.names import match_names
from earwitness.metrics import external
from earwitness.metrics.captions import caption_scores, tag_counts, temporal_scores
from earwitness.metrics.evaluate import Report
from earwitness.metrics.evaluate.inputs import read_multiact, read_spans, read_timelines
from earwitness.metrics.order import order_against_captions, order_against_events
from earwitness.timeline import Event


def evaluate(
    references: Sequence[Path], estimate: Path | None, *, events: Path | None, summaries: bool, quick: bool
) -> Report:
    """With no estimate, only the references' tags are counted."""
    tables = [_read_reference(path, summaries) for path in references]
    truth = {name: captions for table in tables for name, captions in table.items()}
    if estimate is None:
        captions = [caption for table in tables for one in table.values() for caption in one]
        return Report({"clips": sum(map(len, tables)), **_tags("reference", captions)})
    report = Report()
    given = _read_estimate(estimate, summaries, references[0])
    pairs = report.pair(truth, given, estimate, "not scored")
    said, wanted = [given[name] for name in pairs.values()], [truth[name] for name in pairs]
    report.scores |= caption_scores(said, wanted)
    if len(said) == 1:
        del report.scores["cider_d"]
        report.unavailable["cider_d"] = "it weighs words by their rarity among clips, so it needs two or more"
    if not quick:
        for scorer in (external.meteor, external.spice, external.fense_no_penalty):
            report.attempt(scorer.__name__, partial(scorer, said, wanted))
    report.scores |= temporal_scores(said, wanted)
    source = events or next((path for path in references if is_grounding(path)), None)
    if source:
        report.scores |= _order_by_timestamps(dict(zip(pairs, said, strict=True)), source, report)
    else:
        report.scores |= order_against_captions(said, wanted)
    report.scores |= {"clips": len(said)} | _tags("reference", [c for captions in wanted for c in captions])
    report.scores |= _tags("estimate", said)
    return report


def _tags(side: str, captions: list[str]) -> dict[str, float]:
    return {f"{side}_tag_{tag}": count for tag, count in enumerate(tag_counts(captions))}


def _read(path: Path, summaries: bool) -> dict[str, list[str]]:
    if (activities := read_multiact(path)) is not None:
        return {activity.id: [activity.summary if summaries else activity.caption] for activity in activities}
    if timelines := read_timelines(path):
        return {
            name: [timeline.summary if summaries else " ".join(caption.text for caption in timeline.captions)]
            for name, timeline in timelines.items()
        }
    clips = read_captions(path)
    uses = Counter(clip.name for clip in clips)
    return {
        f"{clip.name}_{clip.start_seconds or 0:g}" if uses[clip.name] > 1 else clip.name: clip.captions
        for clip in clips
    }


def _read_reference(path: Path, summaries: bool) -> dict[str, list[str]]:
    clips = {name: captions for name, captions in _read(path, summaries).items() if any(captions)}
    if not clips:
        raise EarwitnessError(f"{path}: holds no captions")
    return clips


def _read_estimate(path: Path, summaries: bool, reference: Path) -> dict[str, str]:
    if (
        (activities := read_multiact(reference))
        and read_multiact(path) is None
        and (found := read_timelines(path))
    ):
        # A timeline does not know MultiAct's activity ids: take the activity that overlaps most.
        recordings = match_names(sorted({activity.recording for activity in activities}), list(found))
        texts = {}
        for true in (activity for activity in activities if activity.recording in recordings):
            overlaps = [
                (
                    min(own.end, true.end) - max(own.start, true.start),
                    own.summary if summaries else own.caption,
                )
                for own in found[recordings[true.recording]].activities
            ]
            texts[true.id] = max(
                [(seconds, text) for seconds, text in overlaps if seconds > 0], default=(0, "")
            )[1]
        if texts:
            return texts
    clips = _read(path, summaries)
    for name, captions in clips.items():
        if len(set(captions)) > 1:
            raise EarwitnessError(
                f"{path}: {name!r} has {len(captions)} captions, but an estimate has one a clip"
            )
    return {name: captions[0] if captions else "" for name, captions in clips.items()}


def _order_by_timestamps(said: dict[str, str], path: Path, report: Report) -> dict[str, float]:
    timed: dict[str, list[Event]] = {}
    if is_grounding(path):
        for caption in read_grounding(path):
            timed.setdefault(caption.youtube_id, []).extend(caption.events)
    else:
        timed = read_spans(path, "events", report.notes)[0]
    pairs = report.pair(said, timed, path, "left out of the order scores")
    return order_against_events([said[name] for name in pairs], [timed[name] for name in pairs.values()])
