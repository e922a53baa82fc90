"""Whisper (Radford et al., 2022) through faster-whisper: the words in up to 30 seconds of samples.

A model is found by size, hub id or folder. OpenAI's weights are converted for CTranslate2 once.
"""

import json
import logging
import re
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from ctranslate2.specs import WhisperSpec
from faster_whisper import WhisperModel
from faster_whisper.vad import get_vad_model
from huggingface_hub import model_info, snapshot_download, try_to_load_from_cache, utils
from platformdirs import user_cache_path
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tqdm import tqdm

from earwitness.errors import EarwitnessError, UsageError, explained
from earwitness.io.machine import usable_cores
from earwitness.io.writes import locked, make_folder, writing
from earwitness.store.identity import digest, stamp_of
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

SIZES = re.compile(r"(tiny|base|small|medium)(\.en)?|large(-v2|-v3|-v3-turbo)?")
CONVERTED, WEIGHTS, TOKENIZER = "model.bin", "model.safetensors", "tokenizer.json"
CONFIG, GENERATION, PREPROCESSOR = "config.json", "generation_config.json", "preprocessor_config.json"
_NOT_WHISPER = f"not a Whisper model: it needs {TOKENIZER}, and {WEIGHTS} or {CONVERTED}"
_HUB_TIMEOUT_SECONDS = 20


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
        with explained(f"{name}: damaged, or not a Whisper model", RuntimeError, ValueError):
            self._model = _Model(str(model_folder(name)), "cpu", compute_type="int8", cpu_threads=threads)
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


def model_folder(name: str) -> Path:
    """A folder that faster-whisper opens. Once a model has been used, this needs no network."""
    given = Path(name)
    hub_id = f"openai/whisper-{name}" if SIZES.fullmatch(name) else name
    is_local = given.is_dir() and (hub_id == name or (given / TOKENIZER).is_file())
    has_weights = (given / CONVERTED).is_file() or (given / WEIGHTS).is_file()
    if is_local and not (has_weights and (given / TOKENIZER).is_file()):
        raise EarwitnessError(f"{name}: {_NOT_WHISPER}")
    if is_local and (given / CONVERTED).is_file():
        return given
    if not is_local and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", hub_id):
        raise EarwitnessError(f"{name}: a speech model is a folder, a hub id, or a size such as small")
    cache = user_cache_path("earwitness", appauthor=False) / "speech"
    key = digest(given.resolve(), stamp_of(str(given / WEIGHTS))) if is_local else hub_id.replace("/", "--")
    if (cache / key).is_dir():
        return cache / key
    source = given if is_local else _download(hub_id)
    if (source / CONVERTED).is_file():
        return source
    make_folder(cache)
    with writing(cache), locked(cache, [Path(key)]), TemporaryDirectory(dir=cache) as scratch:
        if not (cache / key).is_dir():  # another worker may have converted it meanwhile
            _convert(source, Path(scratch, key), name)
            Path(scratch, key).rename(cache / key)
    return cache / key


def _download(hub_id: str) -> Path:
    for weights in (CONVERTED, WEIGHTS):
        cached = [try_to_load_from_cache(hub_id, each) for each in (weights, TOKENIZER, CONFIG)]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parent
    if not sys.stderr.isatty():
        utils.disable_progress_bars()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        # With no network this fails at once, where a download would retry.
        listed = {file.rfilename for file in model_info(hub_id, timeout=_HUB_TIMEOUT_SECONDS).siblings or ()}
        if TOKENIZER in listed and (found := [each for each in (CONVERTED, WEIGHTS) if each in listed]):
            wanted = [found[0], TOKENIZER, CONFIG, GENERATION, PREPROCESSOR, "vocabulary.*"]
            return Path(snapshot_download(hub_id, allow_patterns=wanted))
    except Exception as error:  # the client raises its own errors, the system's and its HTTP library's
        raise EarwitnessError(
            f"{hub_id}: the model hub did not give this speech model ({type(error).__name__})."
            f" Connect once, or put the files of https://huggingface.co/{hub_id} in a folder,"
            " and name it with --speech-model"
        ) from error
    raise EarwitnessError(f"{hub_id}: {_NOT_WHISPER}")


def _convert(source: Path, target: Path, name: str) -> None:
    """CTranslate2's own converter needs PyTorch, so this fills its specification from NumPy."""
    with explained(f"{name}: cannot convert it", OSError, KeyError, ValueError, TypeError, SafetensorError):
        config, generation = (json.loads((source / each).read_bytes()) for each in (CONFIG, GENERATION))
        spec = _specification(load_file(source / WEIGHTS), config)
        spec.config.suppress_ids = generation["suppress_tokens"]
        spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
        spec.config.alignment_heads = generation["alignment_heads"]
        spec.config.lang_ids = sorted(generation.get("lang_to_id", {}).values())
        ids = Tokenizer.from_file(str(source / TOKENIZER)).get_vocab()
        timestamps = [f"<|{0.02 * step:.2f}|>" for step in range(config["vocab_size"] - len(ids))]
        spec.register_vocabulary(sorted(ids, key=ids.__getitem__) + timestamps)
        spec.validate()
    spec.optimize(quantization="int8")
    target.mkdir()
    spec.save(str(target))
    for each in (TOKENIZER, PREPROCESSOR):
        with suppress(FileNotFoundError):
            shutil.copyfile(source / each, target / each)


def _specification(weights: dict[str, Any], config: dict[str, Any]) -> Any:
    def weight(name: str) -> np.ndarray:
        return weights[f"model.{name}.weight"].astype(np.float32)

    def linear(layer: Any, *names: str) -> None:
        """Several projections are fused into one. Whisper's keys have no bias."""
        layer.weight = np.concatenate([weight(name) for name in names])
        biases = [weights.get(f"model.{name}.bias", np.zeros(len(weight(name)))) for name in names]
        layer.bias = np.concatenate(biases).astype(np.float32)

    def norm(layer: Any, name: str) -> None:
        layer.gamma, layer.beta = weight(name), weights[f"model.{name}.bias"].astype(np.float32)

    def attention(block: Any, name: str, *groups: str) -> None:
        norm(block.layer_norm, f"{name}_layer_norm")
        for layer, group in zip(block.linear, (*groups, "out"), strict=True):
            linear(layer, *(f"{name}.{part}_proj" for part in group.split()))

    sizes = ("encoder_layers", "encoder_attention_heads", "decoder_layers", "decoder_attention_heads")
    spec = WhisperSpec(*(config[size] for size in sizes))
    linear(spec.encoder.conv1, "encoder.conv1")
    linear(spec.encoder.conv2, "encoder.conv2")
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = weight("decoder.embed_tokens")
    for side, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        stack.position_encodings.encodings = weight(f"{side}.embed_positions")
        norm(stack.layer_norm, f"{side}.layer_norm")
        for number, layer in enumerate(stack.layer):
            name = f"{side}.layers.{number}"
            attention(layer.self_attention, f"{name}.self_attn", "q k v")
            if side == "decoder":
                attention(layer.attention, f"{name}.encoder_attn", "q", "k v")
            norm(layer.ffn.layer_norm, f"{name}.final_layer_norm")
            linear(layer.ffn.linear_0, f"{name}.fc1")
            linear(layer.ffn.linear_1, f"{name}.fc2")
    return spec
