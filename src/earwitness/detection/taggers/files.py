"""Where a tagger's files are: in a folder, or in the hub client's cache, which is filled on first use."""

import logging
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from earwitness.errors import EarwitnessError

_CED_REVISIONS = {
    "ced-tiny": "ace276d29dd0bb3f3517b0fa8cf300738c409019",
    "ced-mini": "26c3ebcae85d4330f4fc26763f029539a3afcda0",
    "ced-small": "06bb40c5ec089e96867ebc5246be02441f4a71e4",
    "ced-base": "db3e14a8db4c21b56b165261c39649741a900e7f",
}
SHORT_NAMES = {"ced": "ced-mini"} | {name: name for name in _CED_REVISIONS}
# In order of choice. Publishers' further int8 copies can saturate on x86 without VNNI.
NETWORK_FILES = ("model.onnx", "yamnet.onnx", "onnx/model.onnx")
CLASS_MAPS = ("class_labels_indices.csv", "yamnet_class_map.csv", "config.json")
AST_SETTINGS_FILE = "preprocessor_config.json"
_PYTORCH_FILES = ("model.safetensors", "pytorch_model.bin", "Cnn14_mAP=0.431.pth")
_HUB_TIMEOUT_SECONDS = 20


def locate_tagger(name: str) -> tuple[str, Path] | None:
    """What to call the ONNX tagger `name`, and its network; None if it is another kind of detector."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises for an unknown user)
    if network := _on_disk(path):
        return path.resolve().name, network
    if size := SHORT_NAMES.get(name.lower()):
        hub_id, revision = f"mispeech/{size}", _CED_REVISIONS[size]
        if network := _cached(hub_id, NETWORK_FILES, revision) or _download(hub_id, revision):
            return size, network
    if path.exists():
        return None
    if path.suffix == ".onnx" or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        known = ", ".join(["built-in", *SHORT_NAMES])
        raise EarwitnessError(f"{name}: no such file or folder; the detectors with a short name are {known}")
    try:
        network = _cached(name, NETWORK_FILES) or _download(name)
    except EarwitnessError:
        if not _cached(name, _PYTORCH_FILES):  # those work offline by their own route
            raise
    return (name, network) if network else None


def beside(network: Path, *file_names: str) -> Path | None:
    """Some publishers keep the network one folder below its other files."""
    folder = network.absolute().parent
    places = (place / name for place in (folder, folder.parent) for name in file_names)
    return next((path for path in places if path.is_file()), None)


def _on_disk(path: Path) -> Path | None:
    if not path.is_dir():
        return path if path.is_file() and path.suffix.lower() == ".onnx" else None
    if usual := next((path / name for name in NETWORK_FILES if (path / name).is_file()), None):
        return usual
    if any((path / name).is_file() for name in _PYTORCH_FILES):
        return None
    found = sorted(path.glob("[!.]*.onnx")) or sorted(path.glob("[!.]*/[!.]*.onnx"))
    if not any(file for file in path.rglob("[!.]*") if file.is_file()):
        raise EarwitnessError(f"{path}: the folder is empty, so it holds no detector")
    if len(found) > 1:
        raise EarwitnessError(f"{path}: holds {len(found)} networks; name one, such as {found[0]}")
    return found[0] if found else None


def _cached(hub_id: str, file_names: Collection[str], revision: str | None = None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    with _hub(hub_id, revision):
        found = [try_to_load_from_cache(hub_id, name, revision=revision) for name in file_names]
    return next((Path(path) for path in found if isinstance(path, str)), None)


def _download(hub_id: str, revision: str | None = None) -> Path | None:
    """The network; None if the repository has none."""
    from huggingface_hub import hf_hub_download, model_info

    with _hub(hub_id, revision):  # with no network this fails at once, where a download retries for 23 s
        files = model_info(hub_id, revision=revision, timeout=_HUB_TIMEOUT_SECONDS).siblings or ()
    listed = {file.rfilename for file in files}
    if not (network := next((name for name in NETWORK_FILES if name in listed), None)):
        return None
    if listed.isdisjoint(CLASS_MAPS):
        raise EarwitnessError(f"{hub_id}: not a tagger: it has no {' or '.join(CLASS_MAPS)}")
    weights = (network.removesuffix(".onnx") + ending for ending in (".data", ".onnx_data", ".onnx.data"))
    # The network comes last, so that if it is in the cache, the rest is there too.
    wanted = filter(listed.__contains__, (*CLASS_MAPS, AST_SETTINGS_FILE, *weights, network))
    with _hub(hub_id, revision):
        paths = [hf_hub_download(hub_id, name, revision=revision) for name in wanted]
    return Path(paths[-1])


@contextmanager
def _hub(hub_id: str, revision: str | None = None) -> Iterator[None]:
    """One line for any failure, in place of the client's log of retries."""
    log = logging.getLogger("huggingface_hub")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    except Exception as error:  # the client raises its own errors, the system's and its HTTP library's
        wanted = "config.json and model.onnx" if revision else "its files"  # only CED is pinned
        cause = getattr(error, "strerror", None) or type(error.__cause__ or error).__name__
        raise EarwitnessError(
            f"{hub_id}: no such folder, and the model hub did not give it ({cause}). Put {wanted} from "
            f"https://huggingface.co/{hub_id}/tree/{revision or 'main'} in a folder, "
            "and name that as the detector"
        ) from error
    finally:
        log.setLevel(level)
