"""Events as markers for editors, at the take's timecode: Reaper, DaVinci Resolve and Premiere.

Without a timecode the take begins at 00:00:00:00, and without a frame rate it has 25 fps.
"""

from html import escape
from itertools import groupby
from pathlib import PurePath
from xml.etree.ElementTree import fromstring, indent, tostring

from earwitness.formats.outline import event_name, event_remarks
from earwitness.formats.write_tables import spreadsheet_text
from earwitness.io.clocks import FrameRate, frame_rate_of
from earwitness.io.text import exact_clock, milliseconds, one_line
from earwitness.timeline import Event, Timeline, by_onset


def _origin(timeline: Timeline) -> tuple[FrameRate, int]:
    """The frame rate, and the frames from midnight to second 0."""
    rate = frame_rate_of(timeline)
    return rate, rate.frame(timeline.timecode or "") or 0


def _frames(rate: FrameRate, event: Event) -> tuple[int, int]:
    first = rate.frames(event.start)
    return first, max(rate.frames(event.end), first + 1)


def _note(timeline: Timeline, event: Event) -> str:
    return ", ".join([f"confidence {event.confidence:.0%}", *event_remarks(timeline, event)])


def render_reaper(timeline: Timeline) -> str:
    """Regions for Reaper's Region/Marker Manager.

    Reaper places a take at its real seconds since midnight, whatever the project's frame rate, and its
    ruler runs on past 24 hours.
    """
    rate, first = _origin(timeline)
    origin = float(first / rate.exact)
    rows = [["#", "Name", "Start", "End", "Length"]]
    for number, event in enumerate(by_onset(timeline.events), 1):
        start, end = milliseconds(origin + event.start, origin + event.end)
        rows.append([f"R{number}", event_name(event), *map(exact_clock, (start, end, end - start))])
    return spreadsheet_text(rows)


def render_edl(timeline: Timeline) -> str:
    """CMX 3600 as Resolve writes timeline markers: an edit of one frame, then the note, name and length."""
    rate, first = _origin(timeline)
    lines = [f"TITLE: {_title(timeline)}", f"FCM: {'DROP' if rate.drop else 'NON-DROP'} FRAME", ""]
    # Resolve holds one marker on a frame, so sounds that begin together share it.
    onsets = groupby(by_onset(timeline.events), lambda event: rate.frames(event.start))
    for number, (start, group) in enumerate(onsets, 1):
        events = list(group)
        length = max(_frames(rate, event)[1] for event in events) - start
        begins, ends = (rate.timecode(first + frame) for frame in (start, start + 1))
        if ends < begins:  # an edit cannot end before it begins
            ends = f"24{ends[2:]}"
        name = " + ".join(map(event_name, events)).replace("|", "/")
        note = "; ".join(_note(timeline, event) for event in events).replace("|", "/")
        lines.append(f"{number:03}  001      V     C        {begins} {ends} {begins} {ends}")
        lines += [f"{note} |C:ResolveColorBlue |M:{name} |D:{length}", ""]
    return "\r\n".join(lines) + "\r\n"


def render_premiere(timeline: Timeline) -> str:
    """Final Cut Pro 7's XML, which Premiere imports: a sequence with markers, counted from its start."""
    rate, first = _origin(timeline)
    ntsc = "FALSE" if rate.exact == rate.timebase else "TRUE"
    speed = f"<rate><timebase>{rate.timebase}</timebase><ntsc>{ntsc}</ntsc></rate>"
    markers = "".join(_premiere_marker(timeline, rate, event) for event in by_onset(timeline.events))
    root = fromstring(f"""<xmeml version="4"><sequence>
        <name>{escape(_title(timeline))}</name>
        <duration>{max(rate.frames(timeline.duration), 1)}</duration>{speed}
        <timecode>{speed}<string>{rate.timecode(first)}</string><frame>{first}</frame>
            <displayformat>{"DF" if rate.drop else "NDF"}</displayformat></timecode>
        <media><video><format><samplecharacteristics>{speed}<width>1920</width><height>1080</height>
            </samplecharacteristics></format><track/></video><audio><track/></audio></media>
        {markers}</sequence></xmeml>""")
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE xmeml>\n{tostring(root, "unicode")}\n'


def _premiere_marker(timeline: Timeline, rate: FrameRate, event: Event) -> str:
    name, note = (escape(one_line(text)) for text in (event_name(event), _note(timeline, event)))
    start, end = _frames(rate, event)
    return f"<marker><name>{name}</name><comment>{note}</comment><in>{start}</in><out>{end}</out></marker>"


def _title(timeline: Timeline) -> str:
    return one_line(PurePath(timeline.source).name)
