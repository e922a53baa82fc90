"""The settings of the two recipes. The defaults are the paper's, or its code's; SMALL fits a CPU."""

from dataclasses import dataclass

VARIANTS = ("baseline", "cat-prob", "attn-prob", "temp-tag")


class _Recipe:
    def __repr__(self) -> str:
        """The text by which a stored model or an unfinished run knows its settings, on whichever device."""
        return f"Recipe({', '.join(f'{k}={v!r}' for k, v in (vars(self) | {'device': ''}).items())})"


@dataclass(frozen=True, kw_only=True, repr=False)
class SedRecipe(_Recipe):
    """A stage ends early after 10 epochs that are not its best."""

    built_in_encoder: bool = False
    width: int = 512
    batch_size: int = 64
    rate: float = 1e-3
    steps_per_epoch: int = 2000
    weak_epochs: int = 250
    strong_epochs: int = 300
    seed: int = 0
    device: str = "auto"


@dataclass(frozen=True, kw_only=True, repr=False)
class CaptionerRecipe(_Recipe):
    """Captions are sorted by length within `sorted_batches` batches, which saves steps on padding."""

    width: int = 512
    layers: int = 3
    dropout: float = 0.5
    epochs: int = 25
    batch_size: int = 128
    sorted_batches: int = 1
    peak_rate: float = 5e-4
    final_rate: float = 2e-6
    final_truth_rate: float = 0.7
    seed: int = 0
    device: str = "auto"

    def rate(self, done: float) -> float:
        """It rises linearly over the first fifth of the steps, then decays exponentially."""
        decay = (self.final_rate / self.peak_rate) ** ((done - 0.2) / 0.8)
        return self.peak_rate * (done / 0.2 if done < 0.2 else decay)


SMALL_SED = SedRecipe(
    built_in_encoder=True,
    width=128,
    batch_size=32,
    rate=3e-3,
    steps_per_epoch=100,
    weak_epochs=2,
    strong_epochs=10,
)
SMALL_CAPTIONER = CaptionerRecipe(
    width=160,
    layers=1,
    dropout=0.1,
    epochs=4,
    batch_size=96,
    sorted_batches=16,
    peak_rate=1.5e-3,
    final_rate=2e-4,
)
