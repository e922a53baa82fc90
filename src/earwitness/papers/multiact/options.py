"""The flags of `earwitness train multiact`, the sizes that they choose, and `--check`. No PyTorch."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from earwitness.ontology.taxonomy import Level
from earwitness.papers.multiact.corpus import check_dataset, examples_of
from earwitness.training.check import epoch_length

PRESETS = tomllib.loads(Path(__file__).with_name("presets.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True, kw_only=True)
class Options:
    data: Path
    output: Path
    cache: Path
    features: str
    preset: str = "paper"
    audio: Path | None = None
    slowfast: Path | None = None
    cue: Level | None = "subactivities"
    bart: str | None = None
    positions: bool = True
    pooled: bool = False
    epochs: int | None = None
    folds: int = 3
    seed: int = 0
    device: str = "auto"

    @property
    def input_name(self) -> str:
        """What the models read, for every figure to carry."""
        audio = f"{'recorded' if self.audio else 'rendered'} audio, {self.features}"
        return "annotated events" if self.features == "events" else audio

    def settings(self, recipe: str, context: int | None = None) -> dict[str, Any]:
        """The fields of the recipe's task."""
        sizes = PRESETS[self.preset]["classifier" if recipe.endswith("atten") else recipe].copy()
        sizes["epochs"] = self.epochs or sizes["epochs"]
        if recipe.endswith("atten"):
            sizes |= {"cross": recipe == "crossatten", "maps": sizes["maps"] and not self.pooled}
        elif recipe.endswith("detector"):
            sizes["level"] = "events" if recipe == "event-detector" else "subactivities"
        elif recipe == "sequence":
            sizes["context"] = context
        elif recipe in ("caption", "summary"):
            network = sizes["network"] | {"positions": self.positions}
            sizes |= {"target": recipe, "cue_level": self.cue, "network": network}
            if self.bart:
                sizes |= {"bart": self.bart, "rate": PRESETS["paper"][recipe]["rate"]}
        return sizes


def check_recipes(options: Options, recipes: list[str], context: int) -> None:
    train = check_dataset(options.data, options.audio)
    for recipe in recipes:
        sizes, counts = options.settings(recipe), [examples_of(one, recipe, context) for one in train]
        batch, what = sizes["batch"], "examples"
        if recipe.endswith("detector"):
            crop_seconds, what = 0.2 * sizes.get("pool", 1) * sizes["most_frames"], "crops"
            counts = [max(1, int(one.end / crop_seconds)) for one in train if examples_of(one, recipe)]
        elif recipe == "crossatten":
            counts, batch, what = (
                [len(one.activities) for one in train],
                sizes["activity_batch"],
                "activities",
            )
        length = epoch_length(sum(counts), what, batch, sizes["epochs"])
        print(f"{recipe}: {length if any(counts) else 'the train split has nothing for it to learn from'}")
