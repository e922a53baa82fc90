"""Opening a file or a pipe with FFmpeg, so that it reads those bytes and nothing else."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import av
from av.container import InputContainer

from earwitness.audio.recovery.files import begins_recording, file_parts, read_at
from earwitness.audio.recovery.pipes import READ_BYTES, Pipe, Stream, pipe_parts
from earwitness.errors import EarwitnessError

# We hand FFmpeg an open file and allow it no protocol, so a playlist cannot open what it names.
NO_OTHER_FILES = {"protocol_whitelist": "none"}
# Python 3.11 gets PyAV 18, which refuses tags that are not UTF-8 unless told otherwise.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
# These have no header, so only the ending says what they are. FFmpeg would take them to be at 44.1 kHz.
TELEPHONE_ENDINGS = {".ul": "mulaw", ".ulaw": "mulaw", ".al": "alaw", ".alaw": "alaw"}
RATELESS_ENDINGS = {".sb", ".ub", ".sw", ".uw", ".pcm", ".raw"}
# An S/PDIF burst (IEC 61937) as a WAV's first samples, of the two types that FFmpeg would play as noise.
UNDECODABLE_BURSTS = re.compile(rb"(?s)data....\x72\xf8\x1f\x4e[\x15\x16]")


@contextmanager
def reading(title: str) -> Iterator[None]:
    """Turns a failure to read into one line that begins with `title`."""
    try:
        yield
    except av.FFmpegError as error:
        raise EarwitnessError(f"{title}: not audio or video, or too damaged to open") from error
    except OSError as error:
        raise EarwitnessError(f"{title}: cannot read: {error.strerror or error}") from error


def open_parts(
    source: str | Path | BinaryIO, title: str, warnings: list[str], resources: ExitStack
) -> Iterable[Any]:
    """The recordings in the source: one, unless several were concatenated.

    A file gives a list, and a pipe an iterator.
    """
    file = resources.enter_context(Path(source).open("rb")) if isinstance(source, str | Path) else source  # noqa: SIM115
    if not can_seek(file):
        pipe = Pipe(file)
        if not pipe.peek(0, 1):
            raise EarwitnessError(f"{title}: it is empty")
        return pipe_parts(pipe, warnings, resources)
    if not (opening := read_at(file, 0, 256)):
        raise EarwitnessError(f"{title}: the file is empty")
    if opening.startswith(b"#EXTM3U"):  # FFmpeg would wait for a live playlist to grow.
        raise EarwitnessError(f"{title}: a playlist, not a recording")
    if UNDECODABLE_BURSTS.search(opening):
        raise EarwitnessError(f"{title}: an E-AC-3 or TrueHD bitstream saved as WAV; decode it to PCM first")
    return file_parts(file, warnings)


def can_seek(file: BinaryIO) -> bool:
    """`seekable()` is not enough, since on Windows it is true of pipes and consoles too."""
    try:
        mode = os.fstat(file.fileno()).st_mode
    except (OSError, AttributeError):  # it is in memory
        return file.seekable()
    return file.seekable() and not (stat.S_ISFIFO(mode) or stat.S_ISCHR(mode))


def is_streamed(part: Any) -> bool:
    return isinstance(part, Pipe | Stream)


def open_container(part: Any, title: str, warnings: list[str]) -> InputContainer:
    ending, demuxer, options = Path(str(getattr(part, "name", ""))).suffix.lower(), None, {}
    if isinstance(part, Stream) and part.raw_format[0]:
        demuxer, rate, channels = part.raw_format
        options = {"probesize": "32", "sample_rate": str(rate), "ch_layout": f"{channels}C"}
    elif ending in TELEPHONE_ENDINGS.keys() | RATELESS_ENDINGS and not _has_header(read_at(part, 0, 16)):
        if ending in RATELESS_ENDINGS:
            raise EarwitnessError(f"{title}: bare samples, with no header to give their rate; save it as WAV")
        warnings.append("The file has no header; it is taken to be telephone audio, 8 kHz mono.")
        demuxer, options = TELEPHONE_ENDINGS[ending], {"sample_rate": "8000"}
    if not is_streamed(part):
        part.seek(0)
    options |= NO_OTHER_FILES
    return av.open(part, "r", format=demuxer, container_options=options, buffer_size=READ_BYTES, **ANY_TAGS)


def _has_header(opening: bytes) -> bool:
    return begins_recording(opening) or opening.startswith((b".snd", b"ID3"))
