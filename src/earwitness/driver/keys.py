"""The keys under which the ledger keeps each stage's result. A stage runs again only when its key changes."""

from functools import cached_property
from pathlib import Path

from earwitness.detection.taggers.files import AST_SETTINGS_FILE, CLASS_MAPS, beside
from earwitness.io.machine import WEIGHTS
from earwitness.io.writes import checksum
from earwitness.settings import Settings, Stage
from earwitness.store.identity import digest
from earwitness.store.inputs import Job, files_under
from earwitness.version import __version__

LARGEST_CHECKSUMMED_MODEL_BYTES = 256 << 20
MODEL_SETTINGS = ("detector", "captioner", "hierarchy", "sounds", "speech_model")


class Keys:
    """Keys are equal where the version, the settings and the models' contents are, wherever those lie."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def of(self, *stages: Stage) -> str:
        """For the settings of these stages, or of all."""
        changed = self._settings.changed(*stages)
        return digest(
            __version__, self._models[""], [(name, self._models.get(name, changed[name])) for name in changed]
        )

    @cached_property
    def _models(self) -> dict[str, object]:
        return {name: _contents(path) for name, path in (model_paths(self._settings) | {"": WEIGHTS}).items()}


def job_key(key: str, job: Job, recording_ids: list[str]) -> str:
    """`key` is that of the settings. A join also depends on the names and times of its parts."""
    return digest(key, recording_ids, job.joined and (job.joined.names, job.joined.starts))


def model_paths(settings: Settings) -> dict[str, Path]:
    """The settings that name a file or folder, and not a built-in model or one on a hub."""
    named = {
        name: Path(given) for name, given in settings.changed().items() if name in MODEL_SETTINGS and given
    }
    # A folder that happens to be called `small` is no speech model.
    return {
        name: path
        for name, path in named.items()
        if (path / "tokenizer.json" if name == "speech_model" else path).exists()
    }


def _contents(model: Path) -> list[tuple[int, int]]:
    files = [path for path in files_under(model) if path.is_file()] if model.is_dir() else [model]
    for network in [path for path in files if path.suffix.lower() in (".onnx", ".pth")][:1]:
        # A tagger's class list and its larger weights lie in files of their own.
        others = (
            *CLASS_MAPS,
            AST_SETTINGS_FILE,
            f"{network.stem}.data",
            f"{network.name}.data",
            f"{network.name}_data",
        )
        files += [path for name in others if (path := beside(network, name))]
    sizes = {path.resolve(): path.stat().st_size for path in files if path.suffix != ".md"}
    return [
        (size, checksum(path) if size <= LARGEST_CHECKSUMMED_MODEL_BYTES else path.stat().st_mtime_ns)
        for path, size in sizes.items()
    ]
