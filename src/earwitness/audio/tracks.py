"""A recording's audio tracks in FFmpeg: opening, choosing, seeking, and decoding what can be decoded."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import av
from av.container import InputContainer
from av.stream import Discard
from more_itertools import map_reduce

from earwitness.audio.channels import AMBISONIC, SEPARATE_STREAMS
from earwitness.audio.pieces import check_layout
from earwitness.audio.recovery.clock import Clock
from earwitness.audio.recovery.files import TAGS, begins_recording, file_parts, read_at
from earwitness.audio.recovery.pipes import READ_BYTES, Pipe, Stream, pipe_parts
from earwitness.errors import EarwitnessError, explained

# We hand FFmpeg an open file and allow it no protocol, so a playlist cannot open what it names.
NO_OTHER_FILES = {"protocol_whitelist": "none"}
# Python 3.11 gets PyAV 18, which refuses tags that are not UTF-8 unless told otherwise.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
# These have no header, so only the ending says what they are. FFmpeg would take them to be at 44.1 kHz.
TELEPHONE_ENDINGS = {".ul": "mulaw", ".ulaw": "mulaw", ".al": "alaw", ".alaw": "alaw"}
RATELESS_ENDINGS = {".sb", ".ub", ".sw", ".uw", ".pcm", ".raw"}
# An S/PDIF burst (IEC 61937) as a WAV's first samples, of the two types that FFmpeg would play as noise.
UNDECODABLE_BURSTS = re.compile(rb"(?s)data....\x72\xf8\x1f\x4e[\x15\x16]")

PREROLL_SECONDS = 1.0
MOST_FAILED_READS = 100
# These store no timestamps: FFmpeg counts packets, and miscounts after damage or a change of rate.
UNTIMED_FORMATS = {"mp3", "aac", "loas", "ac3", "eac3"}
LARGEST_UNTIMED_PACKET_BYTES = 8192
LEAST_LOSS_SECONDS = 0.1
# These state the track's length; for others FFmpeg may guess it from the bit rate.
MEASURED_FORMATS = {"flac", "mov"}
# Nothing but their timestamps shows where these were joined.
BROADCAST_FORMATS, RESTART_PROBES = {"mpegts", "mpeg"}, 64


@contextmanager
def reading(title: str) -> Iterator[None]:
    """Turns a failure to read into one line that begins with `title`."""
    with explained(f"{title}: cannot read", OSError):
        try:
            yield
        except av.FFmpegError as error:
            raise EarwitnessError(f"{title}: not audio or video, or too damaged to open") from error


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


class Tracks:
    """The tracks that are heard together. `origin` is the timestamp of the player's 0:00.

    `channels` count through all the file's tracks, as cameras do. Without any, `choice` picks one of the
    `choices`, such as a film's languages, of which the first is the one that a player would play.
    """

    def __init__(self, part: Any, title: str, channels: tuple[int, ...], choice: int, warnings: list) -> None:
        self._title, self._warnings = title, warnings
        with ExitStack() as on_failure:
            self._container = container = on_failure.enter_context(open_container(part, title, warnings))
            self._choose(channels, choice)
            self.close = on_failure.pop_all().close
        self._stream, self.codec = self._streams[0], self._streams[0].codec_context
        self._format = container.format.name.split(",")[0]
        self._size = 0 if is_streamed(part) else max(container.size or 0, 0)
        self._tick_seconds = float(self._stream.time_base or 1)
        self.sample_rate: int = self.codec.sample_rate
        self.origin = (container.start_time or 0) / av.time_base
        self.expected_seconds = max(container.duration or 0, 0) / av.time_base or None

    def _choose(self, channels: tuple[int, ...], choice: int) -> None:
        streams = self._container.streams
        tracks = [track for track in streams.audio if track.codec_context and track.codec_context.channels]
        if not tracks:
            cause = "not audio in a known codec, or damaged" if streams.audio else "it has no audio track"
            raise EarwitnessError(f"{self._title}: {cause}")
        owners = [track for track in tracks for _ in range(track.codec_context.channels)]
        best, groups = streams.best("audio"), map_reduce(tracks, _microphone_set)
        choices = sorted(groups.values(), key=lambda group: best not in group)
        chosen = choices[min(choice, len(choices) - 1)]
        check_layout(self._title, chosen[0].codec_context.sample_rate, len(owners), channels)
        self._streams = list(dict.fromkeys(owners[number - 1] for number in sorted(channels))) or chosen
        self.choices = 1 if channels else len(choices)
        self.widths: list[int] = [track.codec_context.channels for track in self._streams]
        self.channel_numbers = [number for number, track in enumerate(owners, 1) if track in self._streams]
        self.layout = SEPARATE_STREAMS if len(self._streams) > 1 else _layout(self._streams[0])
        numbers = " and ".join(str(tracks.index(track) + 1) for track in chosen)
        advice = f"--channel 1 to {len(owners)} picks a channel of any"
        self.unheard_warning = f"Only audio track {numbers} of {len(tracks)} was heard; {advice}."
        for stream in streams:
            if stream not in self._streams:
                stream.discard = Discard.all

    @property
    def stated_seconds(self) -> float:
        """The length that the file's header promises, or 0."""
        seconds = (self._stream.duration or 0) * self._tick_seconds
        # An MP3's length is from a header, and no guess, if the file is too small for it.
        stated_bytes = seconds * (self.codec.bit_rate or 0) / 8
        outruns_file = self._format == "mp3" and stated_bytes > 1.01 * self._size > 0
        return seconds if self._format in MEASURED_FORMATS or outruns_file else 0.0

    def decode(self, start: float, clocks: list[Clock]) -> Iterator[float]:
        """Give each track's frames to its clock, from `start` or a little before.

        Yields only when a piece is ready, and then its start, since this loop runs for every packet.
        With no timestamps, a loss is as long as its bytes would play.
        """
        sought, is_timed = self._seek(start), self._format not in UNTIMED_FORMATS
        by_index = {stream.index: clock for stream, clock in zip(self._streams, clocks, strict=True)}
        good_bytes, good_end, good_seconds = 0, 0, 0.0
        for packet in self._packets(clocks[0]):
            size, position, clock = packet.size, packet.pos or good_end, by_index[packet.stream.index]
            try:
                frames: Any = packet.decode() if is_timed or size <= LARGEST_UNTIMED_PACKET_BYTES else None
            except av.FFmpegError:
                frames = None
            if frames is None:
                if not is_timed and bytes(packet).startswith(TAGS):
                    good_end = position + size
                elif good_bytes or not sought:  # a seek may land in the middle of a frame
                    clock.lose()
                continue
            if frames and not is_timed:
                if (lost := (position - good_end) / (good_bytes or 1) * good_seconds) > LEAST_LOSS_SECONDS:
                    clock.lose(lost)
                good_seconds += frames[0].samples / frames[0].sample_rate
            good_bytes, good_end = good_bytes + size, position + size
            for frame in frames:
                clock.add(frame, is_timed)
            if clock.cutter.pieces:
                yield clock.cutter.pieces[0].start
        if self._format == "aac" and good_bytes and self._size - good_end > self._size / 500 + 1024:
            # This reader drops what it cannot parse, and does not say where.
            lost = (self._size - good_end) / good_bytes * good_seconds
            self._warnings.append(f"About {lost:.1f} s are damaged and were skipped; later times are early.")

    def _seek(self, start: float) -> bool:
        """Go to a little before `start`, as a codec needs a run-up. False if that is the beginning."""
        target = min(start, self.expected_seconds or 0) - PREROLL_SECONDS
        # FFmpeg's seeks land at the wrong place in AC-3 or DTS inside a WAV that calls itself PCM.
        claims_pcm = self._format in ("wav", "w64") and self.codec.codec_tag == "\1\0\0\0"
        if target <= 0 or not self._size or (claims_pcm and not self.codec.name.startswith("pcm_")):
            return False
        if self._format in BROADCAST_FORMATS and self._restarts():
            self._container.seek(0, unsupported_byte_offset=True)
            return False
        for seconds in (target, target - 10, target - 100, 0):  # a seek may fail, or land too late
            ticks = int((max(seconds, 0) + self.origin) / self._tick_seconds)
            with suppress(av.FFmpegError):
                self._container.seek(ticks, stream=self._stream)
                pts = next(self._container.demux(self._stream)).pts
                self._container.seek(ticks, stream=self._stream)
                if seconds <= 0 or (pts is not None and pts * self._tick_seconds - self.origin <= target):
                    return True
        raise EarwitnessError(f"{self._title}: cannot seek in it; describe it from the start")

    def _restarts(self) -> bool:
        stamps = []
        for probe in range(RESTART_PROBES):
            with suppress(av.FFmpegError):
                self._container.seek(self._size * probe // RESTART_PROBES, unsupported_byte_offset=True)
                if (pts := next(self._container.demux(self._stream)).pts) is not None:
                    stamps.append(pts)
        return stamps != sorted(stamps)

    def _packets(self, clock: Clock) -> Iterator[Any]:
        failures = 0
        while failures < MOST_FAILED_READS:
            try:
                for packet in self._container.demux(tuple(self._streams)):
                    failures = 0
                    yield packet
                return
            except av.FFmpegError:
                failures += 1
                clock.lose()
        self._warnings.append("The rest of the file could not be read.")


def _microphone_set(track: av.AudioStream) -> object:
    """Cameras write their inputs as tracks of plain samples, or as mono ones. Other tracks are mixes."""
    if track.codec_context.name.startswith("pcm_"):
        return "und"
    return (track.language or "und") if track.codec_context.channels == 1 else track.index


def _layout(track: av.AudioStream) -> str:
    layout = track.codec_context.layout
    return AMBISONIC if AMBISONIC in layout.name else " ".join(channel.name for channel in layout.channels)
