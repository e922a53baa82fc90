"""The sound that a page plays: inside the page, in a small copy beside it, or the recording itself.

Pages get shared, so the sound holds only the stretch and the channels that were analysed. Under --only or
--ignore it is silent outside the events that the page shows.
"""

import io
import os
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

import av
import numpy as np

from earwitness.audio.decode import load, open_recording, source_of
from earwitness.timeline import Timeline, union

LONGEST_EMBEDDED_SECONDS = 600
LONGEST_EMBEDDED_WITHOUT_COPY_SECONDS = 3600
LONG_RATE = 16000
MOST_GAIN = 100
LEAST_LINKED_PEAK = 0.1  # a fainter recording needs the gain that a copy gives
ROOM_SECONDS = 2.0  # around an event on its own channel, for its edges to be moved
GAP_SECONDS = 1.0  # between stretches, because a player starts early and stops a little late
# Browsers play these and seek in them exactly. In a variable-bitrate MP3 they land seconds off.
SEEKABLE = {("wav", "pcm_s16le"), ("wav", "pcm_s24le"), ("wav", "pcm_f32le"), ("flac", "flac")}


@dataclass(frozen=True)
class Stretch:
    """The recording from `start` to `end`, which begins at second `at` of the page's sound.

    The first stretch is the whole recording, with no `channel`. In a polyphonic take, the others repeat
    each event on the channel where it is clearest.
    """

    channel: int | None
    start: float
    end: float
    at: float


def stretches(timeline: Timeline) -> list[Stretch]:
    spans: defaultdict[int, list[tuple[float, float]]] = defaultdict(list)
    for event in sorted(timeline.events, key=lambda event: event.start):
        start = max(event.start - ROOM_SECONDS, timeline.start)
        end = min(event.end + ROOM_SECONDS, timeline.duration)
        if start < end and event.channels and event.channels[0] in (timeline.channels or event.channels):
            spans[event.channels[0]].append((start, end))
    laid = [Stretch(None, timeline.start, timeline.duration, 0.0)]
    for channel, held in spans.items():
        for start, end in union(held):
            laid.append(Stretch(channel, start, end, _length(laid) + GAP_SECONDS))
    return laid


def _length(laid: list[Stretch]) -> float:
    return laid[-1].at + laid[-1].end - laid[-1].start


def shown_blocks(
    timeline: Timeline, audio: Path, rate: int, channel: int | None = None
) -> Iterator[np.ndarray]:
    """The analysed audio, silent where a filter left no event."""
    shown = union((event.start, event.end) for event in (*timeline.events, *timeline.candidates))
    edges, position = np.ravel(shown) * rate, round(timeline.start * rate)
    source, start, end = source_of(timeline, audio), timeline.start, timeline.duration
    with open_recording(source, rate=rate, channel=channel, start=start, end=end) as recording:
        for block in recording.blocks():
            if timeline.filter:  # a sample is inside an event if an odd number of edges lie before it
                block = block * (edges.searchsorted(position + np.arange(len(block))) % 2 == 1)
            yield block
            position += len(block)


def preview_rate(timeline: Timeline) -> int:
    return 32000 if (timeline.sample_rate or 0) > 24000 else 16000


def page_sound(
    timeline: Timeline, audio: Path, peak: float, output: Path | None, copy: Path | None
) -> tuple[str | None, float]:
    """Its address, and its length in seconds. `copy` is written if it is needed, to become `output`.mp3."""
    laid, seconds = stretches(timeline), timeline.analysed_seconds
    is_short = seconds <= LONGEST_EMBEDDED_SECONDS
    link = not is_short and len(laid) == 1 and peak >= LEAST_LINKED_PEAK and _link(audio, output)
    if link and _plays_as_it_is(timeline, audio):
        return link, seconds
    if not is_short and copy and output:
        with copy.open("wb") as file:
            _write_mp3(file, timeline, audio, LONG_RATE, peak)
        return path_url(Path(f"{output.name}.mp3")), _length(laid)
    if seconds > LONGEST_EMBEDDED_WITHOUT_COPY_SECONDS:
        return None, 0.0
    content = io.BytesIO()
    _write_mp3(content, timeline, audio, preview_rate(timeline) if is_short else LONG_RATE, peak)
    return data_url("audio/mpeg", content.getvalue()), _length(laid)


def _plays_as_it_is(timeline: Timeline, audio: Path) -> bool:
    """Whether all of the file was analysed, with nothing mended or left out, and a browser can seek it."""
    if timeline.start or timeline.channels or timeline.parts or timeline.warnings or timeline.filter:
        return False
    is_playable = False
    with suppress(av.FFmpegError, IndexError, ValueError), av.open(audio) as container:
        codec = container.streams.audio[0].codec_context
        is_seekable = (container.format.name, codec.name) in SEEKABLE
        is_playable = is_seekable and codec.channels <= 2 and codec.sample_rate <= 192_000
    after = timeline.duration + 0.1  # checked by decoding, as the length that a file states may be wrong
    return is_playable and not len(load(audio, start=after, end=after + 0.1))


def _samples(timeline: Timeline, audio: Path, rate: int) -> Iterator[tuple[int, np.ndarray]]:
    """Blocks, each with its position in the page's sound. Each channel is decoded once."""
    laid = stretches(timeline)
    for channel in dict.fromkeys(stretch.channel for stretch in laid):
        left = [stretch for stretch in reversed(laid) if stretch.channel == channel]
        position = round(timeline.start * rate)
        for block in shown_blocks(timeline, audio, rate, channel):
            while left and (first := round(left[-1].start * rate)) < position + len(block):
                last, skipped = round(left[-1].end * rate), max(first - position, 0)
                yield round(left[-1].at * rate) + position + skipped - first, block[skipped : last - position]
                if last > position + len(block):
                    break
                left.pop()
            position += len(block)
    yield round(_length(laid) * rate), np.zeros(1, np.float32)


def _write_mp3(file: BinaryIO, timeline: Timeline, audio: Path, rate: int, peak: float) -> None:
    """Every browser plays MP3, and seeks it exactly at a constant bitrate. A quiet recording is turned up."""
    # One channel alone can be louder than the mix, whose peak this is, by as many times as there are.
    channels = len({channel for event in timeline.events for channel in event.channels}) or 1
    gain, written = np.float32(0.9 / max(peak, min(peak * channels, 0.9), 0.9 / MOST_GAIN)), 0
    with av.open(file, "w", format="mp3") as container:
        options = {"compression_level": "7"}
        stream = container.add_stream("mp3", rate=rate, layout="mono", bit_rate=2 * rate, options=options)
        assert isinstance(stream, av.AudioStream)
        for position, block in _samples(timeline, audio, rate):
            samples = np.pad(block * gain, (max(position - written, 0), 0))
            if len(samples):
                frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
                frame.sample_rate = rate
                container.mux(stream.encode(frame))
                written += len(samples)
        container.mux(stream.encode(None))


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def _link(audio: Path, output: Path | None) -> str | None:
    """The address of `audio` from `output`, or from the working folder for a page on standard output.

    A path that goes through the root, or through the folder of all homes, would name the user. There is
    then no link.
    """
    folder, audio = output.resolve().parent if output else Path.cwd(), audio.resolve()
    shared = next((each for each in (folder, *folder.parents) if audio.is_relative_to(each)), None)
    is_private = shared is None or shared in (Path(audio.anchor), *Path.home().resolve().parents)
    return None if is_private else path_url(Path(os.path.relpath(audio, folder)))


def path_url(path: Path) -> str:
    """A relative path as an address. The leading "./" keeps a colon in a name from reading as a scheme."""
    return "./" + quote(os.fsencode(path.as_posix()))
