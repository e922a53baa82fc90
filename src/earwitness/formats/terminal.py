"""The text view in a terminal, with colour and a time axis."""

import math
from collections.abc import Iterator
from itertools import cycle

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from earwitness.formats.outline import TextRow, outline
from earwitness.timeline import Stretch, Timeline

WIDEST_COLUMNS = 110
HEIGHTS = "▂▃▄▅▆"
COLOURS = ("cyan", "yellow", "magenta", "green", "blue", "red")


def draw(timeline: Timeline, detail: bool = False) -> None:
    page, stretch = outline(timeline, detail), (timeline.start, timeline.duration)
    console = Console(highlight=False)
    console.width = min(console.width, WIDEST_COLUMNS)
    labels = dict.fromkeys(row.text for rows in page.sections.values() for row in rows if row.spans)
    colours = dict(zip(labels, cycle(COLOURS)))

    console.print(Text.assemble((page.title, "bold"), "  ", (page.facts, "dim")))
    for line in page.recording:
        console.print(Text(line, "dim"))
    if page.summary:
        console.print(Text(f"\n{page.summary}"))
    for heading, rows in page.sections.items():
        console.print(Text(f"\n{heading}" if heading else "", "bold"))
        console.print(Text("\n").join(_coloured(console, rows, stretch, colours)), soft_wrap=True)
    if page.notes:
        console.print(Text("\n" + "\n".join(page.notes), "italic"))


def _coloured(console: Console, rows: list[TextRow], stretch: Stretch, colours: dict) -> Iterator[Text]:
    margin = max(len(row.when) for row in rows) + 2
    room = max(console.width - margin - 2, 10)
    label_width = max((cell_len(row.text) + 2 * row.nested for row in rows if row.spans), default=0)
    figure_width = max(len(row.figure) for row in rows)
    remark_width = max(cell_len(row.remark) + 2 * bool(row.remark) for row in rows)
    axis_width = room - label_width - figure_width - remark_width - 4
    for row in rows:
        when = Text.assemble((row.when.rjust(margin), "dim"), "  ")
        if not row.spans:
            first, *rest = Text(row.text).wrap(console, room)
            yield from (when + first, *(Text(" " * (margin + 2)) + more for more in rest))
            continue
        label = Text.assemble("  " * row.nested, (row.text, colours[row.text]))
        label.pad_right(label_width - label.cell_len + 2)
        line = when + label + Text(row.figure.rjust(figure_width), "dim")
        if axis_width >= 10 and stretch[0] < stretch[1] and not console.options.ascii_only:
            line += Text("  ") + _axis(row.spans, stretch, axis_width, colours[row.text])
        yield line + Text(f"  {row.remark}", "dim") if row.remark else line


def _axis(spans: list[Stretch], stretch: Stretch, width: int, colour: str) -> Text:
    """The analysed stretch as `width` bars. A bar's height is the share of its time that `spans` cover."""
    filled, length = [0.0] * width, stretch[1] - stretch[0]
    for start, end in spans:
        first, last = (min(max(seconds - stretch[0], 0) / length, 1) * width for seconds in (start, end))
        for cell in range(min(int(first), width - 1), max(math.ceil(last), min(int(first) + 1, width))):
            filled[cell] += max(min(last, cell + 1) - max(first, cell), 1e-6)
    bars = (HEIGHTS[min(int(share * len(HEIGHTS)), len(HEIGHTS) - 1)] if share else "" for share in filled)
    return Text.assemble(*((bar, colour) if bar else ("·", "dim") for bar in bars))
