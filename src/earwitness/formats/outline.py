"""The text view: the story of a long recording, or the captions and events of a short one."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from more_itertools import map_reduce

from earwitness.captioning.story import NOTABLE, time_text, with_story
from earwitness.io.clocks import clock_at, clock_text, frame_rate_of, part_at, timecode_at
from earwitness.io.text import clock, counted, one_line
from earwitness.ontology.phrases import listed
from earwitness.timeline import UNIDENTIFIED, Activity, Episode, Event, Slate, Span, Subactivity, Timeline

# From this length, or past this many events, a recording is shown as a story.
STORY_SECONDS, MOST_EVENTS = 120.0, 40
# A story fits one screen, and is read in half a minute.
MOST_ROWS, MOST_WORDS = 16, 230
FEWEST_ROWS = 5
MOST_UTTERANCES = 20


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


def render_text(timeline: Timeline, detail: bool = False) -> str:
    """Plain text. Lines are not wrapped, so that grep finds a whole caption or event."""
    page = outline(timeline, detail)
    blocks = ["\n".join([f"{page.title} ({page.facts})", *page.recording]), page.summary]
    blocks += ["\n".join(filter(None, [heading, *_aligned(rows)])) for heading, rows in page.sections.items()]
    return "\n\n".join(filter(None, [*blocks, "\n".join(page.notes)])) + "\n"


def _aligned(rows: list[TextRow]) -> Iterator[str]:
    when_width = max(len(row.when) for row in rows)
    label_width = max((len(row.text) for row in rows if row.figure), default=0)
    figure_width = max(len(row.figure) for row in rows)
    for row in rows:
        said = f"{row.text:{label_width}}  {row.figure:>{figure_width}}" if row.figure else row.text
        yield f"  {row.when:>{when_width}}  {'  ' * row.nested}{said}  {row.remark}".rstrip()


def outline(timeline: Timeline, detail: bool) -> TextView:
    is_long = timeline.analysed_seconds >= STORY_SECONDS or len(timeline.events) > MOST_EVENTS
    if is_long and timeline.events and not timeline.episodes:  # it was saved by an earlier release
        timeline = timeline.updated(episodes=with_story(timeline).episodes)
    is_story = is_long and bool(timeline.episodes)
    is_brief = is_story and not detail
    activities = list(_activities(timeline, is_brief))
    story = _story(timeline, max(MOST_ROWS - len(activities), FEWEST_ROWS), is_brief) if is_story else []
    chapters = [TextRow(_when(each, timeline), one_line(each.text)) for each in timeline.chapters]
    transcript = [
        TextRow(time_text(timeline, said.start) if is_brief else _when(said, timeline, tenths=True), text)
        for said in timeline.transcript[: MOST_UTTERANCES if is_brief else None]
        if (text := one_line(f"[ch {said.channel}] {said.text}" if said.channel else said.text))
    ]
    sections = {
        "Activities": activities,
        "Episodes" if detail or activities else "": story,
        "Chapters": chapters if detail else [],
        "Sounds": list(_sounds(timeline)) if is_long and detail else [],
        "Timeline": [] if is_brief else _passages(timeline),
        "Transcript": transcript,
        "Best guesses, too faint or unsure to count": [_bar(each, timeline) for each in timeline.candidates],
    }
    notes = [f"Warning: {one_line(warning)}" for warning in timeline.warnings]
    if is_brief:
        left_out = {
            "lesser episode": len(timeline.episodes) - len(story),
            "briefer step": len(timeline.activities) + len(timeline.subactivities) - len(activities),
            "more spoken line": max(len(timeline.transcript) - MOST_UTTERANCES, 0),
        }
        counts = listed([counted(count, noun) for noun, count in left_out.items() if count])
        notes.append(f"Left out: {counts}. " * bool(counts) + "Add --detail to see every event.")
    summary = one_line(timeline.summary) or ("" if timeline.events else "Nothing was heard.")
    summary = summary if is_story or len(timeline.captions) != 1 else ""
    facts = f"{extent(timeline)}, {counted(len(timeline.events), 'event')}"
    filled = {heading: rows for heading, rows in sections.items() if rows}
    return TextView(one_line(timeline.source), facts, recording_facts(timeline), summary, filled, notes)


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
        source = timeline.clock_source or "the timeline"
        lines.append(f"Clock at 0:00: {clock_text(began)} (from {source}{zone})")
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


def event_name(event: Event) -> str:
    is_described = event.label == UNIDENTIFIED and event.description
    return one_line(f"unidentified: {event.description}" if is_described else event.label)


def event_remarks(timeline: Timeline, event: Event) -> list[str]:
    """Its level, its channels and its file, as far as they are known."""
    remarks = [] if event.level_dbfs is None else [f"{round(event.level_dbfs)} dBFS"]
    if event.channels:
        tracks = (timeline.slate or Slate()).tracks
        names = (f"{channel} {tracks.get(channel, '')}".strip() for channel in event.channels)
        remarks.append(f"ch {one_line(', '.join(names))}")
    if timeline.parts:
        source, offset = part_at(timeline, event.start)
        remarks.append(f"{clock(offset, tenths=True)} into {one_line(source)}")
    return remarks


def _story(timeline: Timeline, room: int, is_brief: bool) -> list[TextRow]:
    """The episodes in time order. A brief story has the most important, as many as there is `room` for."""
    ranked = sorted(timeline.episodes, key=lambda episode: -episode.importance)
    # However much else happens, the changes of background and the sounds that return keep some rows.
    long = [each for each in ranked if each.seconds >= max(60, timeline.analysed_seconds / 50)]
    reserved = [each for each in long[: room // 4] if each.importance >= NOTABLE]
    chosen, words = list[Episode](), 0
    for episode in [*reserved, *(each for each in ranked if each not in reserved)]:
        words += 1 + len(episode.text.split())
        is_too_much = len(chosen) >= room or words > MOST_WORDS * room / MOST_ROWS
        if is_brief and len(chosen) >= FEWEST_ROWS and (is_too_much or episode.importance < NOTABLE):
            break
        chosen.append(episode)
    chosen.sort(key=lambda episode: episode.start)
    times = [_stretch(episode, timeline) for episode in chosen]
    width = max(map(len, times))
    return [TextRow(when.ljust(width), one_line(each.text)) for when, each in zip(times, chosen, strict=True)]


def _stretch(item: Span, timeline: Timeline) -> str:
    start = time_text(timeline, item.start)
    return f"{start}-{time_text(timeline, item.end)}" if item.seconds >= 60 else start


def _activities(timeline: Timeline, is_brief: bool) -> Iterator[TextRow]:
    """With their steps. A brief story has room for the longest only."""
    items: list[Activity | Subactivity] = [*timeline.activities, *timeline.subactivities]
    items = sorted(items, key=lambda item: -item.seconds)[: MOST_ROWS if is_brief else None]
    for item in sorted(items, key=lambda item: item.start):
        when = _stretch(item, timeline) if is_brief else _when(item, timeline)
        if isinstance(item, Subactivity):
            yield replace(_bar(item, timeline), when=when)
        else:
            said = item.summary or item.caption
            yield TextRow(when, one_line(f"{item.label}: {said}" if said else item.label))


def _sounds(timeline: Timeline) -> Iterator[TextRow]:
    """Each sound with how often and how long it is heard, longest first."""
    spans = map_reduce(timeline.events, lambda event: event.label, lambda event: (event.start, event.end))
    seconds = {label: sum(end - start for start, end in spans[label]) for label in spans}
    for label in sorted(spans, key=lambda label: -seconds[label]):
        total = f"{clock(max(seconds[label], 1))} in all"
        yield TextRow(total, one_line(label), counted(len(spans[label]), "time"), spans[label])


def _passages(timeline: Timeline) -> list[TextRow]:
    """Captions and events in time order. An event never comes before the first caption that names it."""
    named_at = {index: caption.start for caption in reversed(timeline.captions) for index in caption.events}
    rows = [(c.start, TextRow(_when(c, timeline, tenths=True), one_line(c.text))) for c in timeline.captions]
    for index, event in enumerate(timeline.events):
        rows.append((max(event.start, named_at.get(index, 0.0)), _bar(event, timeline)))
    return [row for _, row in sorted(rows, key=lambda entry: entry[0])]


def _bar(item: Event | Subactivity, timeline: Timeline) -> TextRow:
    """The row of an event or a step, which a terminal draws on the time axis."""
    figure = " " if item.label == UNIDENTIFIED else f"{item.confidence:.0%}"
    name = event_name(item) if isinstance(item, Event) else one_line(item.label)
    remark = "  ".join(event_remarks(timeline, item)) if isinstance(item, Event) else ""
    when = _when(item, timeline, tenths=isinstance(item, Event))
    return TextRow(when, name, figure, [(item.start, item.end)], nested=True, remark=remark)


def _when(item: Span, timeline: Timeline, *, tenths: bool = False) -> str:
    """Its offsets, then its start on the clock and in timecode, each behind its name."""
    hours = timeline.duration >= 3600
    words = " - ".join(clock(seconds, tenths=tenths, hours=hours) for seconds in (item.start, item.end))
    shown = round(item.start, int(tenths))  # so that the clock agrees with the offset beside it
    first, now, last = (clock_at(timeline, seconds) for seconds in (0, shown, timeline.duration))
    if first and now and last:
        day = "" if first.date() == last.date() else f"{now:%Y-%m-%d} "
        words += f"  clock {day}{now:%H:%M:%S}"
        words += f"{now:%z}" if first.utcoffset() != last.utcoffset() else ""
    if timecode := timecode_at(timeline, item.start):
        words += f"  TC {timecode}"
    return words
