"""What a recorder wrote about a recording: when it began, its timecode, and the slate.

The file's own date is never used, since copying changes it, and no time zone is ever assumed.
"""

import math
import os
import re
import struct
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from fractions import Fraction
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree import ElementTree

import av

from earwitness.audio.decode import Joined, Source, all_channels, first_file, open_recording
from earwitness.audio.tracks import open_container
from earwitness.audio.wav import BEXT, WAV, contents, guano_fields, read_header
from earwitness.errors import EarwitnessError, UsageError
from earwitness.io import clocks
from earwitness.io.clocks import DEFAULT_RATE, FrameRate, iso, parse_frame_rate
from earwitness.io.named_times import recorder_in_name, time_in_name
from earwitness.io.reading import decode
from earwitness.timeline import Slate, Timeline

# Where a clock time may come from, the most trusted first. A container's creation time comes last,
# because editors overwrite it when they export.
CLOCK_SOURCES = ("GUANO", "AudioMoth comment", "BWF", "camera", "file name", "container")
UNSET_CLOCK_YEAR = 1970  # Recorders write this year, or an earlier one, until their clock is set.
# The first firmware names no zone, and keeps UTC.
AUDIOMOTH = re.compile(
    r"Recorded at (\d\d:\d\d:\d\d(?:\.\d+)?) (\d\d)/(\d\d)/(\d{4}) "
    r"(?:by AudioMoth|\(UTC(?:([+-])(\d+))?(?::(\d+))?\))"
)
# GoPro's firmware up to HERO10 knows no zones, and writes local time where UTC belongs.
ZONELESS_GOPRO = re.compile(r"(?:HD\d|H19|H21)\.")


@dataclass(frozen=True)
class Metadata:
    """`fields` are a Timeline's: recorded_at, clock_source, timecode, frame_rate, drop_frame and slate.

    `time_reference` is the first sample's time in seconds since midnight, by the timecode generator.
    `recorder` is equal for the files that one recorder wrote from the same inputs.
    """

    fields: dict[str, Any]
    warnings: list[str]
    time_reference: Fraction | None = None
    recorder: tuple[str, ...] = ()

    @property
    def clock(self) -> datetime | None:
        return self.fields["recorded_at"] and datetime.fromisoformat(self.fields["recorded_at"])


@dataclass
class _Found:
    """What the chunks and tags say. `since_midnight` is the time reference, in seconds."""

    clocks: dict[str, datetime | None] = field(default_factory=dict)
    since_midnight: Fraction | None = None
    timecode: str = ""
    rate: FrameRate | None = None
    slate: dict[str, Any] = field(default_factory=dict)
    device: list[str] = field(default_factory=list)
    sample_rate: int = 0
    channels: int = 0
    warnings: list[str] = field(default_factory=list)

    def read(self, kind: str, reader: Callable[["_Found", Any], None], content: Any) -> None:
        try:
            if content:
                reader(self, content)
        except (ValueError, ArithmeticError, struct.error, ElementTree.ParseError):
            self.warnings.append(f"Its {kind} metadata is damaged; what cannot be read is left out.")


def read_metadata(path: str | Path | None, frame_rate: str | float | None = None) -> Metadata:
    """`frame_rate` is used where the file gives none. A pipe is not read."""
    found = _Found()
    if path is not None:
        path = Path(os.path.abspath(path))  # noqa: PTH100 (keeps links' names)
        # If the file does not open, the decoder will report why.
        with suppress(OSError, EarwitnessError, av.FFmpegError):
            if path.is_file():
                with path.open("rb") as file:
                    _read_file(found, file)
        found.clocks["file name"] = time_in_name(path)
        found.device += [*recorder_in_name(path), *found.slate.get("tracks", {}).values()]
    timecode = _timecode(found, None if frame_rate is None else parse_frame_rate(frame_rate))
    fields = {**_clock(found), **timecode, "slate": Slate(**found.slate) if found.slate else None}
    return Metadata(fields, found.warnings, found.since_midnight or None, tuple(found.device))


def _clock(found: _Found) -> dict[str, str | None]:
    named = found.clocks.get("file name")
    for source in CLOCK_SOURCES:
        if (moment := found.clocks.get(source)) and moment.year > UNSET_CLOCK_YEAR:
            # BWF has no field for the offset, so a recorder may give that in the name alone.
            local = named.replace(tzinfo=None) if named and not moment.tzinfo else None
            if named and local and abs((local - moment).total_seconds()) < 60:
                moment = moment.replace(tzinfo=named.tzinfo)
            return {"recorded_at": iso(moment), "clock_source": source}
    return {"recorded_at": None, "clock_source": None}


def _timecode(found: _Found, asked: FrameRate | None) -> dict[str, str | float | None]:
    rate, timecode = found.rate or asked, None
    # Programs that know no timecode write a time reference of 0.
    has_timecode = found.timecode or found.since_midnight or (found.since_midnight == 0 and found.rate)
    if rate and asked and rate.exact == asked.exact and not has_timecode:
        rate = asked  # A picture's rate does not say whether to count in drop-frame.
    if asked and asked != rate:
        found.warnings.append(f"The file gives its own frame rate, {rate}, so --frame-rate is not used.")
    if has_timecode:
        if not rate:
            rate = DEFAULT_RATE
            found.warnings.append(f"Its timecode has no frame rate, so {rate} is taken; see --frame-rate.")
        if found.timecode:
            rate = rate._replace(drop=bool(re.search("[;.]", found.timecode)) and rate.timebase % 30 == 0)
            frame = rate.frame(found.timecode)
            found.since_midnight = found.since_midnight or (frame or 0) / rate.exact
        else:
            # A stamp in whole samples may fall short of its frame's start by just under one sample.
            stamp = (found.since_midnight or 0) + Fraction(999, 1000 * (found.sample_rate or 48000))
            frame = math.floor(stamp * rate.exact)
        timecode = None if frame is None else rate.timecode(frame)
    return {"timecode": timecode, "frame_rate": rate and rate.fps, "drop_frame": bool(rate and rate.drop)}


def _read_file(found: _Found, file: BinaryIO) -> None:
    size = file.seek(0, 2)

    def read(offset: int, length: int) -> bytes:
        file.seek(min(offset, size))
        return file.read(length)

    if header := read_header(read):
        chunks = [*header.chunks.values(), *header.layout.notes(read, header.data.end)]
        _, found.sample_rate, found.channels = header.raw_format
        # BWF is read first, so that iXML's fuller fields replace its own.
        readers = {b"bext": ("BWF", _bext), b"iXML": ("iXML", _ixml), b"guan": ("GUANO", _guano)}
        for name, (kind, reader) in (readers | {b"LIST": ("AudioMoth", _audiomoth)}).items():
            for chunk in (chunk for chunk in chunks if chunk.name == name):
                found.read(kind, reader, contents(read, chunk))
    if not (header and header.layout is WAV) and read(0, 7) != b"#EXTM3U":
        _read_tags(found, file)


def _text(content: bytes) -> str:
    return decode(content.partition(b"\0")[0])[0].strip()


def _bext(found: _Found, content: bytes) -> None:
    description, originator, day, time, samples = BEXT.unpack_from(content)
    found.device.append(_text(originator))
    if found.sample_rate and samples < 2 * 86400 * found.sample_rate:
        found.since_midnight = Fraction(samples, found.sample_rate)
    _bext_description(found, _text(description))
    _bext_clock(found, _text(day), _text(time))


def _bext_description(found: _Found, description: str) -> None:
    """Field recorders write lines such as sSCENE=12A. The first letter stands for the make."""
    lines = dict(re.findall(r"(?m)^[a-z]?([A-Z]+\d*)=([^\r\n]*)", description.replace("\r", "\n")))
    # TRK numbers count all the recorder's tracks, but the file holds only those that were armed.
    tracks = {int(key[3:]): name.strip() for key, name in lines.items() if re.fullmatch(r"TRK[1-9]\d*", key)}
    if len(tracks) == found.channels:
        tracks = {channel: tracks[number] for channel, number in enumerate(sorted(tracks), 1)}
    notes = lines.get("NOTE", "") if lines else description
    _slate(found, lines.get("SCENE", ""), lines.get("TAKE", ""), notes, tracks)
    with suppress(UsageError):
        found.rate = found.rate or parse_frame_rate(lines.get("SPEED") or lines.get("FRAMERATE", ""))


def _bext_clock(found: _Found, day: str, time: str) -> None:
    """Read the origination date and time. BWF allows any character between their numbers."""
    date, clock = (re.findall(r"\d+", text) for text in (day, time))
    if not any(map(int, date)):
        return
    year, month, number = map(int, date)
    midnight = datetime(year, month, number)
    if found.since_midnight and not any(map(int, clock)):
        found.clocks["BWF"] = midnight + timedelta(seconds=float(found.since_midnight))
    elif clock:
        hour, minute, second = map(int, clock)
        found.clocks["BWF"] = midnight.replace(hour=hour, minute=minute, second=second)


def _ixml(found: _Found, content: bytes) -> None:
    # Recorders pad the chunk, and some leave an ampersand in a note as it was typed.
    if not (document := re.sub(r"&(?!(?:amp|lt|gt|quot|apos|#\w+);)", "&amp;", _text(content))):
        return
    root = ElementTree.fromstring(document)

    def value(path: str, parent: ElementTree.Element = root) -> str:
        return parent.findtext(path, "").strip()

    listed = enumerate(root.iterfind("TRACK_LIST/TRACK"), 1)
    tracks = {int(value("INTERLEAVE_INDEX", track) or place): value("NAME", track) for place, track in listed}
    _slate(found, value("SCENE"), value("TAKE"), value("NOTE"), tracks)
    if rate := value("SPEED/TIMECODE_RATE"):
        found.rate = FrameRate.nearest(Fraction(rate), value("SPEED/TIMECODE_FLAG").upper() == "DF")
    stamp = "SPEED/TIMESTAMP_SAMPLES_SINCE_MIDNIGHT"
    samples = (int(value(f"{stamp}_HI") or 0) << 32) + int(value(f"{stamp}_LO") or 0)
    # A pulled-up take is stamped at another rate than the one in its header.
    sample_rate = Fraction(value("SPEED/TIMESTAMP_SAMPLE_RATE") or 0) or found.sample_rate
    # Editors that trim a take update only the BWF stamp.
    if found.since_midnight:
        found.since_midnight *= Fraction(found.sample_rate) / sample_rate
    elif value(f"{stamp}_LO") and sample_rate:
        found.since_midnight = Fraction(samples) / sample_rate
    if "BWF" not in found.clocks:
        _bext_clock(found, value("BEXT/BWF_ORIGINATION_DATE"), value("BEXT/BWF_ORIGINATION_TIME"))


def _slate(found: _Found, scene: str, take: str, notes: str, tracks: dict[int, str]) -> None:
    named = {channel: name for channel, name in tracks.items() if name and channel > 0}
    given = {"scene": scene.strip(), "take": take.strip(), "notes": notes.strip(), "tracks": named}
    found.slate |= {name: value for name, value in given.items() if value}


def _guano(found: _Found, content: bytes) -> None:
    fields = guano_fields(content)
    found.device += [fields.get(name, "") for name in ("Make", "Model", "Serial")]
    if stamp := fields.get("Timestamp"):
        # Wildlife Acoustics writes the zone as -5:00.
        found.clocks["GUANO"] = datetime.fromisoformat(re.sub(r"([+-])(\d:\d\d)$", r"\g<1>0\2", stamp))


def _audiomoth(found: _Found, content: bytes) -> None:
    if said := AUDIOMOTH.search(comment := decode(content)[0]):
        found.device += sorted(set(re.findall(r"(?:AudioMoth|deployment) ([\dA-F]{16})", comment)))
        time, day, month, year, sign, hours, minutes = said.groups("")
        stamp = f"{year}-{month}-{day}T{time}{sign or '+'}{hours:0>2}:{minutes:0>2}"
        found.clocks["AudioMoth comment"] = datetime.fromisoformat(stamp)


def _read_tags(found: _Found, file: BinaryIO) -> None:
    """Read the tags of a camera's or a phone's file, or those that a WAV kept when it was converted."""
    with open_container(file, "", []) as container:
        owners: list[Any] = [*container.streams, container]
        tags = {key.lower(): text.strip() for owner in owners for key, text in owner.metadata.items()}
        for video in container.streams.video[:1]:
            found.rate = FrameRate.nearest(float(video.guessed_rate or 0))
        for audio in container.streams.audio[:1]:
            found.sample_rate = audio.codec_context.sample_rate if audio.codec_context else 0
        seconds = max(container.duration or 0, 0) / av.time_base
    found.device += [tags[key] for key in sorted(tags) if key.endswith(("make", "model", "firmware"))]
    found.read("AudioMoth", _audiomoth, tags.get("comment", "").encode(errors="replace"))
    found.read("container", _timecode_tags, tags)
    found.read("container", partial(_clock_tags, seconds=seconds), tags)


def _timecode_tags(found: _Found, tags: dict[str, str]) -> None:
    found.timecode = tags.get("timecode", "")
    if found.rate and ";" in found.timecode:
        found.rate = FrameRate.nearest(found.rate.exact, drop=True)
    if "time_reference" in tags and found.sample_rate:
        found.since_midnight = Fraction(int(tags["time_reference"]), found.sample_rate)
        _bext_description(found, tags.get("comment", ""))
        _bext_clock(found, tags.get("date", ""), tags.get("creation_time", "")[:8])


def _clock_tags(found: _Found, tags: dict[str, str], seconds: float) -> None:
    """`seconds` is the recording's length."""
    for source, key in {"camera": "com.apple.quicktime.creationdate", "container": "creation_time"}.items():
        # FFmpeg appends the header's time to that of a tag, after a semicolon.
        if re.match(r"\d{4}-\d\d-\d\d.\d\d:", stamp := tags.get(key, "").partition(";")[0]):
            found.clocks[source] = datetime.fromisoformat(stamp)
    if not (created := found.clocks.get("container")):
        return
    if any(re.match(r"com\.(?:\w+\.)?android\.", key) for key in tags):  # Android stamps the end.
        created -= timedelta(seconds=round(seconds))
    if offset := tags.get("com.samsung.android.utc_offset"):
        created = created.astimezone(datetime.strptime(offset, "%z").tzinfo)
    is_local = ZONELESS_GOPRO.match(tags.get("firmware", ""))
    found.clocks["container"] = created.replace(tzinfo=None) if is_local else created


def with_metadata(timeline: Timeline, source: Source, **flags: Any) -> Timeline:
    """The timeline with its files' clocks, timecodes and slate, under the `flags` of `clocks.with_clock`.

    A frame rate among them is used only where the file has none.
    """
    metadata = read_in_zone(first_file(source), flags.pop("frame_rate", None), flags.get("timezone"))
    changes = metadata.fields | {"warnings": timeline.warnings + metadata.warnings}
    if isinstance(joined := all_channels(source), Joined):
        pairs = zip(timeline.parts, joined.parts, strict=False)
        changes["parts"] = [p.updated(recorded_at=own.recorded_at, timecode=own.timecode) for p, own in pairs]
    return clocks.with_clock(timeline.updated(**changes), **flags)


def read_in_zone(path: Path | None, frame_rate: str | float | None, zone: str | None) -> Metadata:
    """A file's metadata. If its clock time comes twice in the zone, the files beside it may settle which."""
    metadata = read_metadata(path, frame_rate)
    if path and zone and (clock := metadata.clock) and clocks.comes_twice(clock, zone):
        with suppress(OSError):
            folder = path.absolute().parent
            settled = _settled(folder, path.suffix, clock.date(), zone, folder.stat().st_mtime_ns)
            metadata.fields["recorded_at"] = iso(settled.get(path.name, clock))
    return metadata


@lru_cache(maxsize=8)
def _settled(folder: Path, ending: str, day: date, zone: str, _modified_ns: int) -> dict[str, datetime]:
    """The starts of a folder's files in the repeated hour of that day, by name."""
    recorders: dict[object, dict[str, tuple[datetime, float]]] = defaultdict(dict)
    for path in sorted(folder.iterdir()):
        if path.suffix != ending or ((named := time_in_name(path)) and abs((named.date() - day).days) > 1):
            continue
        metadata = read_metadata(path)
        if metadata.clock and abs((metadata.clock.date() - day).days) <= 1 and path.is_file():
            with suppress(EarwitnessError), open_recording(path) as recording:
                recorders[metadata.recorder][path.name] = metadata.clock, recording.expected_seconds or 0.0
    settled = ((list(files), clocks.settle(list(files.values()), zone)) for files in recorders.values())
    return {names[index]: start for names, starts in settled for index, start in starts.items()}
