"""Events as a Raven selection table. No band is known, so each selection spans all frequencies."""

from pathlib import Path, PurePath

from earwitness.export.fields import one_line
from earwitness.timeline import Timeline

COLUMNS = (
    "Selection",
    "View",
    "Channel",
    "Begin Time (s)",
    "End Time (s)",
    "Low Freq (Hz)",
    "High Freq (Hz)",
    "Annotation",
    "Confidence",
    "Begin File",
    "File Offset (s)",
)
RATE_WITHOUT_AUDIO = 16000


def render(timeline: Timeline, audio: Path | None = None) -> str:
    band = ("0.0", f"{(timeline.sample_rate or RATE_WITHOUT_AUDIO) / 2:.1f}")
    name = one_line(PurePath(timeline.source).name)
    path = {"Begin Path": one_line(str(audio.absolute()))} if audio else {}
    rows = [(*COLUMNS, *path)]
    for number, event in enumerate(timeline.events, 1):
        start, end = f"{event.start:.3f}", f"{event.end:.3f}"
        heard = (one_line(event.label), f"{event.confidence:.3f}")
        rows.append(
            (str(number), "Spectrogram 1", "1", start, end, *band, *heard, name, start, *path.values())
        )
    return "".join("\t".join(row) + "\n" for row in rows)
