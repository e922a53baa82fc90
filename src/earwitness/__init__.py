"""earwitness listens to a recording and says what happened, and in what order."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from earwitness.errors import EarwitnessError
from earwitness.version import __version__

if TYPE_CHECKING:
    from earwitness.api import Count, Match, Timeline, describe, find, load, tally, teach
    from earwitness.metrics.evaluate import evaluate

# Offline means offline: ONNX Runtime reports its use unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Count",
    "EarwitnessError",
    "Match",
    "Timeline",
    "__version__",
    "describe",
    "evaluate",
    "find",
    "load",
    "tally",
    "teach",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `earwitness --help` does not wait for ONNX Runtime.
    if name in __all__:
        return getattr(
            import_module("earwitness.metrics.evaluate" if name == "evaluate" else "earwitness.api"), name
        )
    raise AttributeError(f"module 'earwitness' has no attribute {name!r}")
