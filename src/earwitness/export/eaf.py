"""An ELAN annotation document, schema 3.0."""

import mimetypes
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from pympi import Elan

from earwitness.export.fields import one_line
from earwitness.export.links import relative_url
from earwitness.export.tiers import Tiers, timeline_tiers, without_overlaps
from earwitness.timeline import Timeline


def render(timeline: Timeline, audio: Path | None = None, output: Path | None = None) -> str:
    return render_tiers(timeline_tiers(timeline), audio, output, author="earwitness")


def render_tiers(
    tiers: Tiers,
    audio: Path | None = None,
    output: Path | None = None,
    author: str = "",
    properties: Mapping[str, str] | None = None,
) -> str:
    document = Elan.Eaf(author=one_line(author))
    document.remove_tier("default")
    for name, lane in without_overlaps(tiers).items():
        document.add_tier(name)
        for start_ms, end_ms, text in lane:
            document.add_annotation(name, start_ms, end_ms, text)
    if audio:
        document.add_linked_file(audio.resolve().as_uri(), relative_url(audio, output), _media_type(audio))
    document.header["TIME_UNITS"] = "milliseconds"
    document.properties = [("lastUsedAnnotationId", document.maxaid), *(properties or {}).items()]
    document.adocument |= {
        "DATE": _date(audio).isoformat(timespec="seconds"),
        "VERSION": "3.0",
        "FORMAT": "3.0",
        "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
    }
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + Elan.to_string(document)


def _media_type(audio: Path) -> str:
    # ELAN draws a waveform only for this spelling of the WAV type.
    if audio.suffix.lower() == ".wav":
        return "audio/x-wav"
    return mimetypes.guess_type(audio.name)[0] or "audio/*"


def _date(audio: Path | None) -> datetime:
    """The recording's own date, so that the same input gives the same file."""
    return (
        datetime.fromtimestamp(audio.stat().st_mtime, UTC) if audio and audio.exists() else datetime.now(UTC)
    )
