"""Whisper (Radford et al., 2022) through faster-whisper: the words in up to 30 seconds of samples."""

import logging
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from faster_whisper import WhisperModel
from faster_whisper.vad import get_vad_model
from tqdm import tqdm

from earwitness.errors import EarwitnessError, UsageError
from earwitness.io.machine import usable_cores
from earwitness.speech.models import model_folder
from earwitness.timeline import UNSPACED_LANGUAGES, Word

# A few words in noise are often given the wrong language, so a doubtful window takes the last sure one's.
SURE_LANGUAGE = 0.7
# Whisper writes sentences over noise too. Its own confidence in their words is low.
LEAST_MEAN_PROBABILITY = 0.35
SHORTEST_WORD_SECONDS = 0.05
LEAST_VOICE_PROBABILITY = 0.75
# A sentence's first word is given the pause before it too, so it is cut to the time that its letters take.
SECONDS_PER_BYTE = 0.055
SENTENCE_ENDS = (".", "?", "!", "\u3002")


class Sentence(NamedTuple):
    """One of Whisper's segments. `probability` is the mean of its words'."""

    words: list[Word]
    language: str
    probability: float


class _Model(WhisperModel):
    """Detecting the language and then decoding would run the encoder twice on the same window."""

    _last: tuple[np.ndarray, Any] | None = None

    def encode(self, features: np.ndarray) -> Any:
        # The two calls differ only in one last frame, of padding.
        if self._last is None or np.not_equal(self._last[0], features).any(0).sum() > 1:
            self._last = features, super().encode(features)
        return self._last[1]


class Whisper:
    def __init__(self, name: str, language: str | None = None, threads: int | None = None) -> None:
        logging.getLogger("faster_whisper").setLevel(logging.ERROR)
        tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a worker that is stopped would leak
        self.name, self._language = Path(name).name, language
        threads = threads or usable_cores()
        try:
            self._model = _Model(str(model_folder(name)), "cpu", compute_type="int8", cpu_threads=threads)
        except (RuntimeError, ValueError) as error:
            raise EarwitnessError(f"{name}: damaged, or not a Whisper model ({error})") from error
        if language and language not in (known := self._model.supported_languages):
            raise UsageError(f"{name} knows no language {language!r}: choose from {', '.join(sorted(known))}")

    def has_voice(self, samples: np.ndarray) -> bool:
        """A second opinion, from the Silero voice detector that comes with faster-whisper."""
        probabilities = get_vad_model()(np.pad(samples, (0, -len(samples) % 512)))
        return bool(probabilities.max() >= LEAST_VOICE_PROBABILITY)

    def sentences(self, samples: np.ndarray, usual_language: str | None) -> tuple[list[Sentence], str | None]:
        """Of mono samples at 16 kHz, with times counted from their start.

        Also gives the next `usual_language`.
        """
        language = self._language or (None if self._model.model.is_multilingual else "en")
        if not language:
            language, probability, _ = self._model.detect_language(samples)
            usual_language = language if probability >= SURE_LANGUAGE else usual_language
            language = usual_language or language
        found = [([word.text for word in each.words], each) for each in self._decode(samples, language)]
        # Once it has invented a sentence, it repeats it with growing confidence.
        invented = [texts for texts, each in found if each.probability < LEAST_MEAN_PROBABILITY]
        return [each for texts, each in found if texts not in invented], usual_language

    def _decode(self, samples: np.ndarray, language: str) -> Iterator[Sentence]:
        # At any other temperature it samples, and two runs would give different words.
        segments, _ = self._model.transcribe(
            samples, language, temperature=0, word_timestamps=True, condition_on_previous_text=False
        )
        for found in filter(None, (segment.words for segment in segments)):
            # People repeat themselves too, so a loop is known by its words taking next to no time.
            if np.median([word.end - word.start for word in found]) >= SHORTEST_WORD_SECONDS:
                probability = float(np.mean([word.probability for word in found]))
                yield Sentence(_whole_words(found, language), language, probability)


def _whole_words(found: list[Any], language: str) -> list[Word]:
    words: list[Word] = []
    for word in found:
        start, text = word.start, word.word.strip()
        if words and not word.word.startswith(" ") and language not in UNSPACED_LANGUAGES:  # "e", "-mail"
            start, text = words[-1].start, words.pop().text + text
        elif not words or words[-1].text.endswith(SENTENCE_ENDS):
            start = max(start, word.end - SECONDS_PER_BYTE * len(text.encode()))
        words.append(Word(start=start, end=word.end, text=text))
    return words
