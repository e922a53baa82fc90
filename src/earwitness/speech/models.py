"""Finds a Whisper model by size, hub id or folder, and converts OpenAI's weights for CTranslate2 once."""

import json
import logging
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from earwitness.errors import EarwitnessError
from earwitness.io.writes import locked, make_folder, writing
from earwitness.store.identity import digest, stamp_of

SIZES = re.compile(r"(tiny|base|small|medium)(\.en)?|large(-v2|-v3|-v3-turbo)?")
CONVERTED, WEIGHTS, TOKENIZER = "model.bin", "model.safetensors", "tokenizer.json"
CONFIG, GENERATION, PREPROCESSOR = "config.json", "generation_config.json", "preprocessor_config.json"
_NOT_WHISPER = f"not a Whisper model: it needs {TOKENIZER}, and {WEIGHTS} or {CONVERTED}"
_HUB_TIMEOUT_SECONDS = 20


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
    from huggingface_hub import model_info, snapshot_download, try_to_load_from_cache, utils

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
    from safetensors import SafetensorError
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    try:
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
    except (OSError, KeyError, ValueError, TypeError, SafetensorError) as error:
        raise EarwitnessError(f"{name}: damaged, or not a Whisper model ({error!r})") from error
    spec.optimize(quantization="int8")
    target.mkdir()
    spec.save(str(target))
    for each in (TOKENIZER, PREPROCESSOR):
        with suppress(FileNotFoundError):
            shutil.copyfile(source / each, target / each)


def _specification(weights: dict[str, Any], config: dict[str, Any]) -> Any:
    from ctranslate2.specs import WhisperSpec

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
