"""A recording is known by its contents: the packets of its audio, whatever its name and its tags."""

import hashlib
import os
import stat
import zlib
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from earwitness.errors import EarwitnessError, explained
from earwitness.io.writes import checksum

ID_LENGTH = 32
SAMPLE_BYTES = 1 << 13
# Folders of release 0.2 knew a recording by the size and CRC-32 of its whole file.
LEGACY_PREFIX = "crc32-"


class Sighting(NamedTuple):
    """A recording as it was last seen. While the file's `stamp` is the same, so is its `recording_id`.

    A named pipe can be read only once, so it has neither. Standard input has no `path`.
    """

    path: str
    stamp: str
    recording_id: str
    inode: int = 0

    @property
    def is_untouched(self) -> bool:
        return bool(self.stamp) and self.stamp == stamp_of(self.path)

    def has_id(self, wanted: str) -> bool:
        """Whether it has this id, or would have had it in release 0.2."""
        is_legacy = wanted.startswith(LEGACY_PREFIX)
        return wanted == self.recording_id != "" or (is_legacy and wanted == legacy_id(self.path))

    def is_same_recording(self, other: "Sighting") -> bool:
        """Whether outputs of this one may be replaced by the other's: it has the same path or contents."""
        return self.path == other.path != "" or other.has_id(self.recording_id)


def sight(path: str | Path, earlier: Sighting | None = None) -> Sighting:
    """Identifies a file. It is read whole only if it may have changed since it was seen `earlier`."""
    location = os.path.realpath(path)
    if earlier and earlier.path == location and earlier.is_untouched:
        return earlier
    with explained(f"{path}: cannot read", OSError):
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode):
            return Sighting(location, "", "")
        stamp = stamp_of(location)  # first, so that a file which is still growing is looked at again
        with Path(path).open("rb") as file:
            return Sighting(location, stamp, identify(file), status.st_ino)


def stamp_of(path: str) -> str:
    """A text that changes whenever the file may have changed. It is empty if there is no such plain file."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path costs more than the call, 100,000 times)
        if not stat.S_ISREG(status.st_mode):
            return ""
        # A memory card keeps coarse dates, and a recorder whose clock is not set repeats them, so some
        # of the contents go into the stamp too.
        is_coarse = status.st_ctime_ns % 10_000_000 == 0 or os.name == "nt"
        sample = _sample(path, status.st_size) if is_coarse else 0
    except (OSError, ValueError):
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {sample}"


def identify(file: BinaryIO) -> str:
    """The id of a seekable file. What is not audio, such as a table, is identified by all its bytes."""
    import av

    from earwitness.audio.tracks import open_container, open_parts
    from earwitness.store import flac

    contents, has_audio = hashlib.sha256(), False
    with suppress(av.FFmpegError, EarwitnessError), ExitStack() as resources:
        for part in open_parts(file, "", [], resources):
            with open_container(part, "", []) as container:
                for stream in container.streams.video:
                    stream.discard = av.stream.Discard.all
                for codec in filter(None, (stream.codec_context for stream in container.streams.audio)):
                    contents.update(f"{codec.sample_rate} {codec.channels}".encode())
                    has_audio = True
                is_flac = container.format.name == "flac"
                for packet in container.demux(*container.streams.audio) if has_audio else ():
                    if is_flac and (whole := flac.with_frames(contents, part, packet)):
                        contents = whole
                        break
                    is_flac = False  # only the first packet is tried
                    contents.update(packet)  # type: ignore[arg-type]
        if has_audio:
            return contents.hexdigest()[:ID_LENGTH]
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()[:ID_LENGTH]  # type: ignore[call-overload]


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:ID_LENGTH]


def legacy_id(path: str) -> str | None:
    with suppress(OSError):
        return f"{LEGACY_PREFIX}{Path(path).stat().st_size}-{checksum(Path(path))}"
    return None


def _sample(path: str, size: int) -> int:
    total = 0
    with Path(path).open("rb", buffering=0) as file:
        for offset in (0, size // 2, max(0, size - SAMPLE_BYTES)):
            file.seek(offset)
            total = zlib.crc32(file.read(SAMPLE_BYTES), total)
    return total
