"""Splits a pipe into the recordings that come through it, streaming each if its format allows."""

import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any, BinaryIO

from earwitness.audio.recovery import files, recorders
from earwitness.audio.wav import Header, contents, read_header

READ_BYTES = 1 << 18


class Pipe:
    """A pipe that can be peeked into. Offsets count from its first byte."""

    def __init__(self, file: BinaryIO) -> None:
        self._read = file.read1 if isinstance(file, io.BufferedReader) else file.read
        self._ahead, self.position = bytearray(), 0

    def peek(self, offset: int, size: int) -> bytes:
        first = offset - self.position
        while (missing := first + size - len(self._ahead)) > 0 and (more := self._read(missing)):
            self._ahead += more
        return bytes(self._ahead[first : first + size])

    def read(self, size: int = READ_BYTES) -> bytes:
        """What has arrived, without waiting for more."""
        data = bytes(self._ahead[:size]) or self._read(size)
        del self._ahead[:size]
        self.position += len(data)
        return data

    def skip_to(self, offset: int) -> None:
        while self.position < offset and self.read(offset - self.position):
            pass


class Stream:
    """Blocks of bytes as a readable file. If `raw_format` names a PCM format, they have no header."""

    def __init__(self, blocks: Iterator[bytes], raw_format: tuple[str | None, int, int]) -> None:
        self._blocks, self._block, self.raw_format = filter(None, blocks), b"", raw_format

    def read(self, size: int) -> bytes:
        block = self._block or next(self._blocks, b"")
        self._block = block[size:]
        return block[:size]


def pipe_parts(pipe: Pipe, warnings: list[str], resources: ExitStack) -> Iterator[Any]:
    """Each recording is to be read to its end before the next is asked for."""
    while pipe.peek(pipe.position, 1):
        header = read_header(pipe.peek, pipe.position)
        if header and header.wav_format:
            # FFmpeg's WAV reader waits for 64 kB, which is 8 s of arecord's default, and stops at 2 GB.
            opening = b"" if header.raw_format[0] else files.open_ended_wav(header)
            yield Stream(chain([opening], _samples(pipe, header, warnings)), header.raw_format)
            if files.begins_recording(pipe.peek(pipe.position, 16)):
                continue
        elif (header and not header.is_open_ended) or _is_indexed_last(pipe):
            copy = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(pipe, copy)  # type: ignore[misc]
            yield from files.file_parts(copy, warnings)
        else:
            yield pipe
        return


def _samples(pipe: Pipe, header: Header, warnings: list[str]) -> Iterator[bytes]:
    data, start = header.data, pipe.position
    warnings += recorders.time_expansion(contents(pipe.peek, header.chunks.get(b"guan")))
    pipe.skip_to(data.offset)
    if not header.is_open_ended:
        yield from _blocks(pipe, header, start, data.offset + data.size, warnings)
        if pipe.position < data.offset + data.size:
            warnings.append(files.TRUNCATED)
            return
        after = files.after_samples(pipe.peek, header)
        notes = {chunk.name: chunk for chunk in header.layout.notes(pipe.peek, after)}
        warnings += recorders.time_expansion(contents(pipe.peek, notes.get(b"guan")))
        following = pipe.peek(after, files.LEAST_UNSTATED_BYTES)
        if notes or files.begins_recording(following) or not files.holds_samples(following):
            pipe.skip_to(max([after, *(chunk.end for chunk in notes.values())]))
            return
        if data.size:
            warnings.append(files.UNFINISHED)
    yield from _blocks(pipe, header, start, 1 << 62, warnings)


def _blocks(pipe: Pipe, header: Header, start: int, end: int, warnings: list[str]) -> Iterator[bytes]:
    """The bytes up to `end` of a file that began at `start`, with AudioMoth's skips filled in."""
    while pipe.position < end and (data := pipe.read(min(READ_BYTES, end - pipe.position))):
        done = 0
        if recorders.may_skip(header):
            missing = min((start - pipe.position) % recorders.BLOCK_BYTES, end - pipe.position)
            data += pipe.peek(pipe.position, missing)
            pipe.skip_to(pipe.position + missing)
            offset = pipe.position - len(data) - start
            for at, size in recorders.skips(data, offset):
                warnings.append(recorders.SKIPPED)
                yield data[done : at - offset]
                yield from (bytes(min(left, READ_BYTES)) for left in range(size, 0, -READ_BYTES))
                done = at - offset + recorders.BLOCK_BYTES
        yield data[done:]


def _is_indexed_last(pipe: Pipe) -> bool:
    """Whether it is an MP4 whose samples come before the index that is needed to read them."""
    offset = pipe.position
    while offset < pipe.position + READ_BYTES:
        head = pipe.peek(offset, 8)
        if head[4:] not in (b"ftyp", b"free", b"wide") or not (size := int.from_bytes(head[:4])):
            return head[4:] == b"mdat"
        offset += size
    return False
