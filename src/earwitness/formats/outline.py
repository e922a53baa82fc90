"""The contents of the text view: summary, activities and chapters, then captions and events if few."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from earwitness.io.clocks import clock_at, clock_text, frame_rate_of, part_at, timecode_at
from earwitness.io.text import clock, counted, one_line
from earwitness.timeline import UNIDENTIFIED, Activity, Event, Slate, Span, Subactivity, Timeline

# Past either number, the captions and events no longer fit on a screen or two.
MOST_CAPTIONS = 12
MOST_EVENTS = 40
MOST_SOUNDS = 12


@dataclass(frozen=True)
class TextRow:
    """One line: `when`, then `text`, a `figure` and a `remark`. A terminal draws `spans` on a time axis."""

    when: str
    text: str
    figure: str = ""
    spans: list[tuple[float, float]] = field(default_factory=list)
    nested: bool = False
    remark: str = ""


@dataclass(frozen=True)
class TextView:
    title: str
    facts: str
    recording: list[str]
    summary: str
    sections: dict[str, list[TextRow]]
    notes: list[str]


def outline(timeline: Timeline, detail: bool) -> TextView:
    long = len(timeline.captions) > MOST_CAPTIONS or len(timeline.events) > MOST_EVENTS
    sections = {
        "Activities": list(_activities(timeline)),
        "Chapters": [
            TextRow(_when(chapter, timeline), one_line(chapter.text)) for chapter in timeline.chapters
        ],
        "Sounds": _sounds(timeline)[: None if detail else MOST_SOUNDS] if long else [],
        "Timeline": _passages(timeline) if detail or not long else [],
        "Best guesses, too faint or unsure to count": [
            _bar(guess, timeline) for guess in timeline.candidates
        ],
    }
    notes = [f"Warning: {one_line(warning)}" for warning in timeline.warnings]
    if long and not detail:
        hidden = f"{counted(len(timeline.captions), 'caption')} and {counted(len(timeline.events), 'event')}"
        notes.append(f"Add --detail to see {hidden}.")
    return TextView(
        title=one_line(timeline.source),
        facts=f"{extent(timeline)}, {counted(len(timeline.events), 'event')}",
        recording=recording_facts(timeline),
        summary=_summary(timeline),
        sections={heading: rows for heading, rows in sections.items() if rows},
        notes=notes,
    )


def extent(timeline: Timeline) -> str:
    """How much was analysed: "0:22", or of an excerpt "0:04.0 from 0:14.0, channel 2"."""
    tenths = timeline.analysed_seconds < 10
    words = clock(timeline.analysed_seconds, tenths=tenths)
    if timeline.start:
        words += f" from {clock(timeline.start, tenths=tenths)}"
    if timeline.channels:
        words += f", channel {'+'.join(map(str, timeline.channels))}"
    return words


def recording_facts(timeline: Timeline) -> list[str]:
    """A line each for the clock, the timecode, the slate and the parts, where there are any."""
    slate, lines = timeline.slate or Slate(), []
    if began := clock_at(timeline, 0):
        zone = "" if began.tzinfo else ", no time zone given"
        lines.append(
            f"Clock at 0:00: {clock_text(began)} (from {timeline.clock_source or 'the timeline'}{zone})"
        )
    if timeline.timecode:
        lines.append(f"Timecode at 0:00: {timeline.timecode}, {frame_rate_of(timeline)}")
    files = [part.source for part in timeline.parts]
    named = {
        "Scene": slate.scene,
        "Take": slate.take,
        "Tracks": ", ".join(f"{channel} {name}" for channel, name in sorted(slate.tracks.items())),
        "Notes": slate.notes,
        "Joined": f"{len(files):,} files, {files[0]} to {files[-1]}" if len(files) > 1 else "",
    }
    return [one_line(line) for line in (*lines, *(f"{key}: {text}" for key, text in named.items() if text))]


def channel_names(timeline: Timeline, event: Event) -> str:
    """As in "2 Boom, 3": the channels that hold it, the best first."""
    tracks = timeline.slate.tracks if timeline.slate else {}
    return one_line(", ".join(f"{channel} {tracks.get(channel, '')}".strip() for channel in event.channels))


def event_name(event: Event) -> str:
    is_described = event.label == UNIDENTIFIED and event.description
    return one_line(f"unidentified: {event.description}" if is_described else event.label)


def event_remarks(timeline: Timeline, event: Event) -> list[str]:
    """Its level, its channels and its file, as far as they are known."""
    remarks = [] if event.level_dbfs is None else [f"{round(event.level_dbfs)} dBFS"]
    if event.channels:
        remarks.append(f"ch {channel_names(timeline, event)}")
    if timeline.parts:
        source, offset = part_at(timeline, event.start)
        remarks.append(f"{clock(offset, tenths=True)} into {one_line(source)}")
    return remarks


def _summary(timeline: Timeline) -> str:
    if not timeline.events:
        return one_line(timeline.summary) or "Nothing was heard."
    said_below = [caption.text for caption in timeline.captions] == [timeline.summary]
    return "" if said_below and len(timeline.events) <= MOST_EVENTS else one_line(timeline.summary)


def _activities(timeline: Timeline) -> Iterator[TextRow]:
    items: list[Activity | Subactivity] = [*timeline.activities, *timeline.subactivities]
    for item in sorted(items, key=lambda item: item.start):
        if isinstance(item, Subactivity):
            yield _bar(item, timeline)
        else:
            said = item.summary or item.caption
            yield TextRow(_when(item, timeline), one_line(f"{item.label}: {said}" if said else item.label))


def _sounds(timeline: Timeline) -> list[TextRow]:
    """Each sound with how often and how long it is heard, longest first."""
    spans = defaultdict(list)
    for event in timeline.events:
        spans[event.label].append((event.start, event.end))
    seconds = {label: sum(end - start for start, end in spans[label]) for label in spans}
    return [
        TextRow(
            f"{clock(max(seconds[label], 1))} in all",
            one_line(label),
            counted(len(spans[label]), "time"),
            spans[label],
        )
        for label in sorted(spans, key=lambda label: -seconds[label])
    ]


def _passages(timeline: Timeline) -> list[TextRow]:
    """Captions and events in time order. An event never comes before the first caption that names it."""
    told_at = {index: caption.start for caption in reversed(timeline.captions) for index in caption.events}
    rows = [
        (caption.start, TextRow(_when(caption, timeline, tenths=True), one_line(caption.text)))
        for caption in timeline.captions
    ]
    for index, event in enumerate(timeline.events):
        rows.append((max(event.start, told_at.get(index, 0.0)), _bar(event, timeline)))
    return [row for _, row in sorted(rows, key=lambda entry: entry[0])]


def _bar(item: Event | Subactivity, timeline: Timeline) -> TextRow:
    name, remarks = one_line(item.label), []
    if isinstance(item, Event):
        name, remarks = event_name(item), event_remarks(timeline, item)
    when = _when(item, timeline, tenths=isinstance(item, Event))
    spans = [(item.start, item.end)]
    return TextRow(when, name, f"{item.confidence:.0%}", spans, nested=True, remark="  ".join(remarks))


def _when(item: Span, timeline: Timeline, *, tenths: bool = False) -> str:
    """Its offsets, then its start on the clock and in timecode, each behind its name."""
    hours = timeline.duration >= 3600
    words = " - ".join(clock(seconds, tenths=tenths, hours=hours) for seconds in (item.start, item.end))
    shown = round(item.start, int(tenths))  # so that the clock agrees with the offset beside it
    first, now, last = (clock_at(timeline, seconds) for seconds in (0, shown, timeline.duration))
    if first and now and last:
        words += (
            f"  clock {now:%H:%M:%S}" if first.date() == last.date() else f"  clock {now:%Y-%m-%d %H:%M:%S}"
        )
    if timecode := timecode_at(timeline, item.start):
        words += f"  TC {timecode}"
    return words
