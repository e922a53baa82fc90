"""Everything that a user can set about one analysis."""

from dataclasses import dataclass
from pathlib import Path

from earwitness.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags of `earwitness describe`, under the same names. docs/describe.md explains each."""

    detector: str = "built-in"
    captioner: str | None = None
    hierarchy: str = "built-in"
    sounds: Path | None = None
    only: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    sensitivity: float = 0.5
    candidates: bool = False
    tag: int | None = None
    channel: int | None = None
    start: float = 0.0
    end: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.sensitivity <= 1:
            raise UsageError(f"sensitivity is from 0 to 1, not {self.sensitivity}")
        if self.tag not in (None, 0, 1, 2, 3):
            raise UsageError(f"tag is 0, 1, 2 or 3, not {self.tag}")
        if self.channel is not None and self.channel < 1:
            raise UsageError(f"channels are counted from 1, so there is no channel {self.channel}")
        if not self.start >= 0:
            raise UsageError(f"start is 0 or more seconds, not {self.start}")
        if self.end is not None and not self.end > self.start:
            raise UsageError(f"end ({self.end}) must come after start ({self.start})")
