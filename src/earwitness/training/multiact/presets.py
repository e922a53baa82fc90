"""The sizes of every recipe: the paper's, and small ones for a CPU."""

from typing import Any

PAPER: dict[str, dict[str, Any]] = {
    "event-classifier": {"epochs": 30, "batch": 128, "rate": 1e-3, "looks": 30},
    "classifier": {
        "epochs": 50,
        "batch": 32,
        "activity_batch": 8,
        "rate": 1e-3,
        "looks": 50,
        "maps": True,
        "network": {"width": 256, "layers": 2},
    },
    "event-detector": {
        "epochs": 405,
        "warm_up_epochs": 5,
        "batch": 2,
        "rate": 1e-3,
        "looks": 27,
        "most_steps": 9216,
        "ema_decay": 0.999,
        "network": {"width": 512, "heads": 4, "stem": 2, "levels": 6},
    },
    "sequence": {
        "epochs": 400,
        "batch": 8,
        "rate": 1e-4,
        "looks": 40,
        "even": False,
        "network": {"width": 256, "layers": 8, "heads": 4, "kernel": 31, "dropout": 0.1},
    },
    "caption": {
        "epochs": 200,
        "batch": 8,
        "rate": 2e-5,
        "looks": 10,
        "bart": "facebook/bart-base",
        "most_steps": 9300,
        "most_tokens": 512,
        "network": {"layers": 10, "heads": 8, "feed_forward": 2048, "positions": True},
    },
}
PAPER["subactivity-detector"], PAPER["summary"] = PAPER["event-detector"], PAPER["caption"]

SMALL: dict[str, dict[str, Any]] = {
    "event-classifier": {"epochs": 6, "batch": 128, "rate": 3e-2, "looks": 3},
    "classifier": {
        "epochs": 8,
        "batch": 16,
        "activity_batch": 3,
        "rate": 5e-3,
        "looks": 4,
        "maps": False,
        "network": {"width": 32, "layers": 1},
    },
    "event-detector": {
        "pool": 2,
        "epochs": 6,
        "warm_up_epochs": 1,
        "batch": 2,
        "rate": 4e-3,
        "looks": 2,
        "most_steps": 512,
        "ema_decay": None,
        "network": {"width": 48, "heads": 2, "stem": 0, "levels": 5},
    },
    "subactivity-detector": {
        "pool": 15,
        "epochs": 18,
        "warm_up_epochs": 2,
        "batch": 4,
        "rate": 4e-3,
        "looks": 2,
        "most_steps": 160,
        "ema_decay": None,
        "network": {"width": 48, "heads": 2, "stem": 0, "levels": 5},
    },
    "sequence": {
        "pool": 70,
        "epochs": 36,
        "batch": 32,
        "rate": 1e-2,
        "looks": 6,
        "even": True,
        "network": {"width": 32, "layers": 1, "heads": 2, "kernel": 7, "dropout": 0.1},
    },
    "caption": {
        "pool": 100,
        "epochs": 24,
        "batch": 4,
        "rate": 5e-3,
        "looks": 2,
        "bart": {"width": 64, "layers": 1, "heads": 2},
        "most_steps": 150,
        "most_tokens": 160,
        "network": {"layers": 1, "heads": 2, "feed_forward": 128, "positions": True},
    },
}
SMALL["summary"] = SMALL["caption"] | {"most_tokens": 100}

PRESETS = {"paper": PAPER, "small": SMALL}
