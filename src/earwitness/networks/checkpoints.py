"""Trained models on disk: a folder with model.json and model.safetensors. Neither holds a pickle."""

import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from earwitness.errors import EarwitnessError
from earwitness.io.documents import read_stored, validate
from earwitness.io.writes import atomic_path, write_text

FORMAT_VERSION = 1
DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"


class _Description(BaseModel):
    kind: str
    config: dict[str, Any]


def save_model(folder: Path, kind: str, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
    """`kind` names the network, and `config` is the JSON that builds it again."""
    write_tensors(folder / WEIGHTS_FILE, weights)
    description = {"format_version": FORMAT_VERSION, "kind": kind, "config": config}
    write_text(folder / DESCRIPTION_FILE, json.dumps(description, indent=1) + "\n")


def stored_kind(folder: Path) -> str | None:
    """The kind of model that `save_model` left in `folder`; None if it left none."""
    return _read_description(folder).kind if (folder / DESCRIPTION_FILE).is_file() else None


def load_model(folder: Path, kind: str, schema: Any = dict) -> tuple[Any, dict[str, Tensor]]:
    """The config, as the type `schema`, and the weights of a model that must be of this kind."""
    description = _read_description(folder)
    if description.kind != kind:
        raise EarwitnessError(f"{folder}: holds a {description.kind} model, not a {kind} model")
    config = validate(folder / DESCRIPTION_FILE, description.config, schema)
    return config, read_tensors(folder / WEIGHTS_FILE)[0]


def _read_description(folder: Path) -> _Description:
    what = "the description of an earwitness model"
    return read_stored(folder / DESCRIPTION_FILE, _Description, FORMAT_VERSION, what)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Any = None) -> None:
    """Write a safetensors file, with `notes` as JSON in its header."""
    # safetensors refuses tensors that share memory, as tied weights and a GPU's GRU weights do.
    copies = {key: tensor.detach().to("cpu", copy=True).contiguous() for key, tensor in tensors.items()}
    with atomic_path(path) as partial:
        try:
            save_file(copies, partial, {"notes": json.dumps(notes, default=float)})
        except SafetensorError as error:
            raise EarwitnessError(f"{path}: cannot write: {error}") from error


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """The tensors of a safetensors file, and its notes."""
    try:
        with safe_open(path, "pt") as file:
            notes = json.loads((file.metadata() or {}).get("notes", "null"))
            return {key: file.get_tensor(key) for key in file.offset_keys()}, notes
    except (OSError, SafetensorError) as error:
        raise EarwitnessError(f"{path}: cannot read the weights: {error}") from error


def read_published(path: Path) -> dict[str, Tensor]:
    """The state dict in someone else's checkpoint, read without running any code from the file."""
    if path.suffix == ".safetensors":
        return read_tensors(path)[0]
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise EarwitnessError(f"{path}: {error.strerror or error}") from error
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError) as error:
        raise EarwitnessError(f"{path}: not a checkpoint of plain tensors") from error
    if isinstance(saved, dict):
        saved = next((saved[key] for key in ("model", "model_state", "state_dict") if key in saved), saved)
    if not isinstance(saved, dict):
        raise EarwitnessError(f"{path}: holds no state dict")
    return {key: value for key, value in saved.items() if isinstance(value, Tensor)}


def fill(model: nn.Module, weights: Mapping[str, Tensor], source: Path | str) -> None:
    """Load every tensor that `model` needs, or name the one at fault. Extra keys are ignored."""
    needed = {key: value for key, value in model.state_dict().items() if "num_batches_tracked" not in key}
    for key, tensor in needed.items():
        if key not in weights:
            raise EarwitnessError(f"{source}: the weights lack {key}")
        if weights[key].shape != tensor.shape:
            raise EarwitnessError(f"{source}: {key} is {list(weights[key].shape)}, not {list(tensor.shape)}")
    model.load_state_dict({key: weights[key] for key in needed}, strict=False)


def under(prefix: str, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}


def to_device(batch: Any, device: torch.device) -> Any:
    """Move the tensors in nested lists and tuples."""
    if isinstance(batch, list | tuple):
        moved = [to_device(value, device) for value in batch]
        return getattr(batch, "_make", type(batch))(moved)
    return batch.to(device) if isinstance(batch, Tensor) else batch
