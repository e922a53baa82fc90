"""earwitness listens to a recording and says what happened, and in what order."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from earwitness.errors import EarwitnessError
from earwitness.version import __version__

if TYPE_CHECKING:
    from earwitness.api import Timeline, describe, find, load, tally, teach
    from earwitness.metrics.evaluate import evaluate
    from earwitness.search.find import Match
    from earwitness.search.tally import Count

# ONNX Runtime reports its use over the network unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = ["Count", "EarwitnessError", "Match", "Timeline", "__version__"]
__all__ += ["describe", "evaluate", "find", "load", "tally", "teach"]
_MODULES = {"Count": "search.tally", "Match": "search.find", "evaluate": "metrics.evaluate"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `earwitness --help` does not wait for ONNX Runtime.
    if name in __all__:
        return getattr(import_module(f"earwitness.{_MODULES.get(name, 'api')}"), name)
    raise AttributeError(f"module 'earwitness' has no attribute {name!r}")
