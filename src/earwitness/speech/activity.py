"""Where there is speech, and which words a timeline may hold. Nothing here needs the [speech] extra."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from earwitness.detection.frames import Frames
from earwitness.detection.segment import runs
from earwitness.ontology.classes import SoundClass, ancestors, class_table, lineages
from earwitness.ontology.selection import admits
from earwitness.timeline import Event, Filter, Stretch, Timeline, Utterance, union

SPEECH = "speech"
# Far below what an event needs, so that speech under music is not missed. What is not sure is checked again.
LEAST_SCORE, SURE_SCORE = 0.03, 0.7
SURE_SECONDS = 2.0  # false alarms are brief


class Speech(NamedTuple):
    """`row` is that of the audio blocks: 0, unless each channel is analysed by itself."""

    start: float
    end: float
    row: int = 0
    is_sure: bool = False


def speech_columns(classes: Sequence[SoundClass], filter: Filter | None) -> list[int]:
    """The detector's classes of speech, less those that the filter leaves out."""
    is_speech = {label: SPEECH in (label, *above) for label, above in lineages(classes).items()}
    return [column for column, label in enumerate(is_speech) if is_speech[label] and admits(filter, label)]


def speech_in(frames: Frames, columns: list[int]) -> Iterator[Speech]:
    scores = frames.channel_scores.values if frames.channel_scores else frames.scores[None]
    starts = frames.start + frames.hop_seconds * np.arange(len(frames.scores))
    edges = np.append(starts, frames.end).round(3).tolist()
    for row, own in enumerate(scores[..., columns].max(2, initial=0)):
        for first, last in runs(own > LEAST_SCORE):
            is_sure = own[first:last].max() >= SURE_SCORE or edges[last] - edges[first] >= SURE_SECONDS
            yield Speech(edges[first], edges[last], row, bool(is_sure))


def permitted(transcript: Iterable[Utterance], timeline: Timeline) -> list[Utterance]:
    """What is left of a transcript under the timeline's excerpt, filter and review.

    If the filter leaves out any class of speech, only words under the speech events that remain are kept.
    Words go too where a person rejected the speech, unless other speech is left there.
    """
    standing, rejected = _stretches(timeline.events), _stretches(timeline.rejected)
    is_narrowed = not all(admits(timeline.filter, label) for label in class_table() if _is_speech(label))
    kept, start, end = [], timeline.start, timeline.duration
    for said in transcript:
        if (is_narrowed or _overlaps(said, rejected)) and not _overlaps(said, standing):
            continue
        words = [word for word in said.words if start <= (word.start + word.end) / 2 <= end]
        if len(words) == len(said.words) and _overlaps(said, [(start, end)]):
            kept.append(said)
        elif words:
            kept.append(Utterance.of(words, said.language, said.channel))
    return kept


def _overlaps(said: Utterance, stretches: list[Stretch]) -> bool:
    return any(start < said.end and said.start < end for start, end in stretches)


def _is_speech(label: str) -> bool:
    return SPEECH in (label, *ancestors(label))


def _stretches(events: Iterable[Event]) -> list[Stretch]:
    return union((event.start, event.end) for event in events if _is_speech(event.label))
