"""Finds a model by file, folder or hub id, and reads the published layouts. No code is ever downloaded."""

import re
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from torch import Tensor

from earwitness.errors import EarwitnessError
from earwitness.io.documents import read_json
from earwitness.io.reading import read_text
from earwitness.networks import checkpoints
from earwitness.networks.checkpoints import fill, read_published, under
from earwitness.networks.features import FeatureExtractor, Sound
from earwitness.ontology.audioset import read_class_names
from earwitness.papers.xie2023.captioner import CaptioningModel, Shape, TemporalCaptioner, frozen_cnn14
from earwitness.papers.xie2023.panns import LOG_MEL, STEP_SECONDS, Cnn14
from earwitness.papers.xie2023.sed import Sed, SedConfig

CAPTIONER_ID = "wsntxxn/cnn14rnn-tempgru-audiocaps-captioning"
SED_ID = "wsntxxn/cnn8rnn-audioset-sed"
TOKENIZER_ID = "wsntxxn/audiocaps-simple-tokenizer"

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "Cnn14_mAP=0.431.pth")
_CLASS_TABLE = "class_labels_indices.csv"
_SIDE_FILES = ("config.json", "model.json", "tokenizer.json", "classes.txt", _CLASS_TABLE)


def locate(name: str) -> Path | None:
    """The file of weights; None if a config.json says that the model is of another family."""
    path = Path(name).expanduser()
    if path.is_file():
        return path.with_name(checkpoints.WEIGHTS_FILE) if path.name == checkpoints.DESCRIPTION_FILE else path
    folder = path if path.is_dir() else _download(name, *_SIDE_FILES)
    if (folder / "config.json").is_file():
        architectures = read_json(folder / "config.json", dict[str, Any]).get("architectures") or ["Cnn"]
        if not str(architectures[0]).startswith("Cnn"):
            return None
    for file_name in _WEIGHT_FILES:
        if (found := (path if path.is_dir() else _download(name, file_name)) / file_name).is_file():
            return found
    if len(others := list(folder.glob("*.pth"))) == 1:
        return others[0]
    raise EarwitnessError(f"{name}: holds no {' or '.join(_WEIGHT_FILES[:2])}; name the file of weights")


def _is_ours(path: Path) -> bool:
    """Whether `earwitness train` wrote this file of weights."""
    return path.name == checkpoints.WEIGHTS_FILE and bool(checkpoints.stored_kind(path.parent))


def _download(hub_id: str, *file_names: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", hub_id):
        raise EarwitnessError(f"{hub_id}: no such file or folder")
    try:
        return Path(huggingface_hub.snapshot_download(hub_id, allow_patterns=list(file_names)))
    except (OSError, ValueError) as error:
        cause = f"the model hub did not give it ({type(error).__name__})"
        raise EarwitnessError(f"{hub_id}: no such folder, and {cause}") from error


def _beside(weights_file: Path, file_name: str, hub_id: str) -> Path:
    """A file that the authors publish apart from the weights: the user's copy, or else theirs."""
    if (path := weights_file.with_name(file_name)).is_file():
        return path
    try:
        return _download(hub_id, file_name) / file_name
    except EarwitnessError as error:
        cause = f"cannot download {file_name} from {hub_id}; put it beside the weights"
        raise EarwitnessError(f"{weights_file}: {cause}") from error


def _check_count(path: Path, found: int, needed: int, what: str) -> None:
    if found != needed:
        raise EarwitnessError(f"{path}: has {found} {what}, but the weights have {needed}")


def load_captioner(name: str) -> CaptioningModel:
    """One of ours, or the authors' temp-tag captioner with its Cnn14 and its detector."""
    path = locate(name)
    if path and _is_ours(path):
        return CaptioningModel.load(path.parent)
    weights = read_published(path) if path else {}
    decoder = under("cap_model.decoder.", weights)
    if path is None or "temporal_embedding.weight" not in decoder or "classifier.bias" not in decoder:
        raise EarwitnessError(f"{name}: not a captioner made by `earwitness train` or like {CAPTIONER_ID}")
    network = TemporalCaptioner(Shape(words=len(decoder["classifier.bias"]))).eval()
    renamed = {re.sub(r"model\.(\w+)_l0", r"cell.\1", key): value for key, value in decoder.items()}
    renamed |= {key.replace("cap_model.encoder.rnn.network", "encoder"): weights[key] for key in weights}
    fill(network, dict(network.named_buffers()) | renamed, path)
    words = _read_words(_beside(path, "tokenizer.json", TOKENIZER_ID), network.shape.words)
    extractor = frozen_cnn14(under("cap_model.encoder.cnn.", weights), path)
    if (sed := _cnn8(weights, path, named=False)) is None:
        raise EarwitnessError(f"{path}: holds no Cnn8-BiGRU detector")
    return CaptioningModel(network, words, extractor, sed)


def _read_words(path: Path, count: int) -> list[str]:
    try:
        ids = dict(read_json(path, dict[str, Any])["model"]["vocab"])
    except (KeyError, TypeError, ValueError) as error:
        raise EarwitnessError(f"{path}: holds no vocabulary") from error
    _check_count(path, len(ids), count, "words")
    return sorted(ids, key=ids.__getitem__)


def _cnn8(weights: dict[str, Tensor], path: Path, *, named: bool) -> Sed | None:
    """None if the weights hold no Cnn8-BiGRU. Tags need no class names, so those are read only if `named`."""
    weights = under("sed_model.", weights) or weights
    if not {"rnn.bias_ih_l0", "fc_audioset.bias"} <= weights.keys():
        return None
    count = len(weights["fc_audioset.bias"])
    labels = [f"class {index}" for index in range(count)]
    if named:
        names_file = _beside(path, "classes.txt", SED_ID)
        labels = [line.strip() for line in read_text(names_file).splitlines() if line.strip()]
        _check_count(names_file, len(labels), count, "class names")
    sed = Sed(SedConfig(labels=labels, ids=[None] * count))
    fill(sed.network, weights, path)
    return sed


class Tagger:
    """Cnn14 with its head, and AudioSet's table of the classes."""

    extractor, hop_seconds = LOG_MEL, STEP_SECONDS

    def __init__(self, weights: dict[str, Tensor], path: Path) -> None:
        self.network = Cnn14(len(weights["fc_audioset.bias"])).eval()
        fill(self.network, weights, path)
        if not (table := path.with_name(_CLASS_TABLE)).is_file():
            raise EarwitnessError(f"{path}: put AudioSet's {_CLASS_TABLE} beside it, for the class names")
        self.names = read_class_names(table)
        _check_count(table, len(self.names), self.network.fc_audioset.out_features, "classes")

    @torch.no_grad()
    def scores(self, sound: Sound) -> Tensor:
        """(steps, classes). The head tags clips, so each step is tagged with its neighbours: about 1 s."""
        frames = self.network(sound.frames(LOG_MEL)[None])[0]
        around = (torch.arange(len(frames))[:, None] + torch.arange(-1, 2)).clamp(0, len(frames) - 1)
        return self.network.tag(frames[around])


def load_detector(name: str, *, named: bool = True) -> Sed | Tagger | None:
    """One of ours, the authors' detector (alone or inside their captioner), or Cnn14. None for any other."""
    if (path := locate(name)) is None:
        return None
    if _is_ours(path):
        return Sed.load(path.parent)
    weights = read_published(path)
    is_cnn14 = {"conv_block6.conv2.weight", "fc_audioset.bias"} <= weights.keys()
    return _cnn8(weights, path, named=named) or (Tagger(weights, path) if is_cnn14 else None)


def load_cnn14(name: str) -> FeatureExtractor:
    """Cnn14 as PANNs publishes it, or from inside the authors' captioner."""
    if (path := locate(name)) is None:
        raise EarwitnessError(f"{name}: holds no Cnn14")
    weights = read_published(path)
    return frozen_cnn14(under("cap_model.encoder.cnn.", weights) or weights, path)
