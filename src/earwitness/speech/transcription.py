"""The transcribe stage: cuts the speech out of a stream of audio, and packs it into Whisper's windows.

Whisper costs the same for one second as for thirty, so stretches that lie far apart share a window.
"""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from earwitness.audio.pieces import AudioBlock, Resampler
from earwitness.speech.activity import Speech
from earwitness.timeline import Stretch, Utterance, Word, union

if TYPE_CHECKING:
    from earwitness.speech.whisper import Whisper

WHISPER_RATE = 16000
WINDOW_SECONDS = 29.0
MARGIN_SECONDS = 0.6  # around each stretch of speech, for the words that the detector clips
PAUSE_SECONDS = 0.8  # a shorter one between two margins is kept
_SPLIT_WITHIN_SECONDS, _QUIET_SECONDS = 8.0, 0.2
_SAME_WORD_SECONDS = 0.6
_SHORTEST_RETRIED_SECONDS = 1.0


class _Clip(NamedTuple):
    start: float
    samples: np.ndarray


@dataclass
class _Channel:
    """`wanted` are the stretches still to be cut, `growing` is the one in hand, and `packed` wait for
    Whisper.
    """

    wanted: list[Stretch] = field(default_factory=list)
    sure: list[float] = field(default_factory=list)  # when the detector was sure of speech, in order
    growing: _Clip | None = None
    packed: list[_Clip] = field(default_factory=list)


class Transcription:
    """Of one recording, whose audio begins at `start`. It holds at most about a minute of each channel.

    On `live` input a stretch goes to Whisper as soon as it ends.
    """

    def __init__(self, whisper: "Whisper", sample_rate: int, start: float, live: bool = False) -> None:
        self._whisper, self._rate, self._start, self._live = whisper, sample_rate, start, live
        self._channels: defaultdict[int, _Channel] = defaultdict(_Channel)
        self._held: list[np.ndarray] = []
        self._position = 0  # of the first held sample
        self._numbers: tuple[int, ...] = ()
        self._language: str | None = None
        self._found: list[tuple[float, Utterance]] = []

    def expect(self, speech: Iterable[Speech]) -> None:
        for row, group in groupby(sorted(speech, key=lambda each: each.row), lambda each: each.row):
            channel, own = self._channels[row], list(group)
            widened = [(each.start - MARGIN_SECONDS, each.end + MARGIN_SECONDS) for each in own]
            channel.wanted = union([*channel.wanted, *widened], PAUSE_SECONDS)
            channel.sure += [(each.start + each.end) / 2 for each in own if each.is_sure]

    def add(self, blocks: Iterable[AudioBlock], known_until: float = math.inf) -> list[Utterance]:
        """More audio. All speech before `known_until` has been expected. Gives what is newly written down."""
        before = len(self._found)
        for block in blocks:
            self._held.append(block.samples)
            self._numbers = block.channel_numbers or self._numbers
        # Speech that is yet to be found may reach back by its margin and a pause.
        safe = known_until - MARGIN_SECONDS - PAUSE_SECONDS
        while self._held and (self._position + self._held[0].shape[1]) / self._rate + self._start <= safe:
            samples = self._held.pop(0)
            for row, channel in self._channels.items():
                self._cut(row, channel, samples[row] if row < len(samples) else np.zeros_like(samples[0]))
            self._position += samples.shape[1]
        return _without_bleed(self._found[before:])

    def finish(self) -> list[Utterance]:
        """Gives what is newly written down."""
        before = len(self._found)
        self.add([])
        for row, channel in self._channels.items():
            self._pack(row, channel)
            self._flush(row, channel)
        return _without_bleed(self._found[before:])

    @property
    def transcript(self) -> list[Utterance]:
        return _without_bleed(self._found)

    def _cut(self, row: int, channel: _Channel, samples: np.ndarray) -> None:
        while channel.wanted:
            first, last = (
                round((time - self._start) * self._rate) - self._position for time in channel.wanted[0]
            )
            if first >= len(samples):
                return
            begins = self._start + (self._position + max(first, 0)) / self._rate
            clip = channel.growing or _Clip(begins, samples[:0])
            channel.growing = clip = clip._replace(
                samples=np.concatenate([clip.samples, samples[max(first, 0) : max(last, 0)]])
            )
            while len(clip.samples) > WINDOW_SECONDS * self._rate:
                at = self._quietest(clip.samples)
                channel.growing = clip._replace(samples=clip.samples[:at])
                self._pack(row, channel)
                channel.growing = clip = _Clip(clip.start + at / self._rate, clip.samples[at:])
            if last > len(samples):
                return
            del channel.wanted[0]
            self._pack(row, channel)
            if self._live:
                self._flush(row, channel)

    def _quietest(self, samples: np.ndarray) -> int:
        """Where to split speech that is longer than a window, so as not to cut a word."""
        step, first = (
            round(_QUIET_SECONDS * self._rate),
            round((WINDOW_SECONDS - _SPLIT_WITHIN_SECONDS) * self._rate),
        )
        steps = samples[first:][: round(_SPLIT_WITHIN_SECONDS / _QUIET_SECONDS) * step].reshape(-1, step)
        return first + int(steps.var(1).argmin()) * step + step // 2

    def _pack(self, row: int, channel: _Channel) -> None:
        clip, channel.growing = channel.growing, None
        if not (clip and clip.samples.any()):
            return
        # Each at one level, since Whisper loses a faint voice beside a loud one.
        samples = clip.samples * (0.05 / max(clip.samples.std(), 1e-6))
        if self._rate != WHISPER_RATE:
            samples = Resampler(self._rate, WHISPER_RATE).whole(samples)
        first, last = (bisect_right(channel.sure, clip.start + at) for at in (0, len(samples) / WHISPER_RATE))
        if first < last or self._whisper.has_voice(samples):
            if (
                sum(len(each.samples) for each in channel.packed) + len(samples)
                > WINDOW_SECONDS * WHISPER_RATE
            ):
                self._flush(row, channel)
            channel.packed.append(_Clip(clip.start, samples))

    def _flush(self, row: int, channel: _Channel) -> None:
        clips, channel.packed = channel.packed, []
        if clips:
            self._write_down(row, clips)

    def _write_down(self, row: int, clips: list[_Clip]) -> None:
        samples, unheard = np.concatenate([clip.samples for clip in clips]), dict(enumerate(clips))
        sentences, self._language = self._whisper.sentences(samples, self._language)
        number = (self._numbers[row] if row < len(self._numbers) else row + 1) if self._numbers else None
        for sentence in sentences:
            for place, words in self._unpacked(sentence.words, clips):
                unheard.pop(place, None)
                self._found.append((sentence.probability, Utterance.of(words, sentence.language, number)))
        # Whisper may skip a clip among others, above all one that repeats the words before it.
        for clip in unheard.values() if len(clips) > 1 else ():
            if len(clip.samples) >= (_SHORTEST_RETRIED_SECONDS + 2 * MARGIN_SECONDS) * WHISPER_RATE:
                self._write_down(row, [clip])

    def _unpacked(self, words: list[Word], clips: list[_Clip]) -> Iterator[tuple[int, list[Word]]]:
        """The words on the recording's time, with the place of each clip that holds any."""
        edges = [0.0, *accumulate(len(clip.samples) / WHISPER_RATE for clip in clips)]

        def place_of(word: Word) -> int:
            # A word after a pause is given the pause too, so its end says more than its start.
            return min(bisect_right(edges, max(word.start, word.end - 0.2)), len(clips)) - 1

        for place, own in groupby(words, place_of):
            listed = list(own)
            low, high, shift = edges[place], edges[place + 1], clips[place].start - edges[place]
            times = [
                [round(min(max(time, low), high) + shift, 3) for time in (word.start, word.end)]
                for word in listed
            ]
            yield (
                place,
                [
                    Word(start=start, end=end, text=word.text)
                    for (start, end), word in zip(times, listed, strict=True)
                ],
            )


def _without_bleed(found: list[tuple[float, Utterance]]) -> list[Utterance]:
    """In time order.

    What several microphones picked up is kept once, from the one that Whisper is surest of.
    """
    times: defaultdict[tuple[str, int], set[int | None]] = defaultdict(set)
    kept = []
    for _, utterance in sorted(found, key=lambda each: -each[0]):
        keys = [
            (re.sub(r"\W", "", word.text).casefold(), round(word.end / _SAME_WORD_SECONDS))
            for word in utterance.words
        ]
        repeated = sum(
            any(times[text, at + near] - {utterance.channel} for near in (-1, 0, 1)) for text, at in keys
        )
        if 2 * repeated < len(keys):
            kept.append(utterance)
            for key in keys:
                times[key].add(utterance.channel)
    return sorted(kept, key=lambda utterance: (utterance.start, utterance.end))
