"""What goes into the ledger's keys. A stage runs again only when its key changes."""

from pathlib import Path

from earwitness.io.machine import WEIGHTS
from earwitness.io.writes import checksum
from earwitness.settings import Settings
from earwitness.store.identity import digest
from earwitness.store.inputs import Job, files_under

LARGEST_CHECKSUMMED_MODEL_BYTES = 256 << 20
MODEL_SETTINGS = ("detector", "captioner", "hierarchy", "sounds", "speech_model")


def job_key(key: str, job: Job, recording_ids: list[str]) -> str:
    """`key` is that of the settings. A join also depends on the names and times of its parts."""
    return digest(key, recording_ids, job.joined and (job.joined.names, job.joined.starts))


def model_paths(settings: Settings) -> dict[str, Path]:
    """The settings that name a file or folder, and not a built-in model or one on a hub."""
    named = {name: Path(path) for name, path in settings.changed().items() if name in MODEL_SETTINGS and path}
    # A folder that happens to be called `small` is no speech model.
    required = {"speech_model": "tokenizer.json"}
    return {name: path for name, path in named.items() if (path / required.get(name, "")).exists()}


def model_contents(settings: Settings) -> dict[str, object]:
    """The sizes and checksums of each model's files, by its setting. The shipped weights are under ""."""
    return {name: _contents(path) for name, path in (model_paths(settings) | {"": WEIGHTS}).items()}


def _contents(model: Path) -> list[tuple[int, int]]:
    from earwitness.detection.taggers.files import AST_SETTINGS_FILE, CLASS_MAPS, beside

    files = [path for path in files_under(model) if path.is_file()] if model.is_dir() else [model]
    if network := next((path for path in files if path.suffix.lower() in (".onnx", ".pth")), None):
        # A tagger's class list and its larger weights lie in files of their own.
        weights = f"{network.stem}.data", f"{network.name}.data", f"{network.name}_data"
        files += filter(None, (beside(network, name) for name in (*CLASS_MAPS, AST_SETTINGS_FILE, *weights)))
    sizes = {path.resolve(): path.stat().st_size for path in files if path.suffix != ".md"}
    return [
        (size, checksum(path) if size <= LARGEST_CHECKSUMMED_MODEL_BYTES else path.stat().st_mtime_ns)
        for path, size in sizes.items()
    ]
