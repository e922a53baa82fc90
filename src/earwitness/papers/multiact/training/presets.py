"""The sizes of every recipe (the paper's, and small ones for a CPU), and the paper's figures."""

from typing import Any

PAPER: dict[str, dict[str, Any]] = {
    "event-classifier": {"epochs": 30, "batch": 128, "rate": 1e-3, "evaluations": 30},
    "classifier": {
        "epochs": 50,
        "batch": 32,
        "activity_batch": 8,
        "rate": 1e-3,
        "evaluations": 50,
        "maps": True,
        "network": {"width": 256, "layers": 2},
    },
    "event-detector": {
        "epochs": 405,
        "warm_up_epochs": 5,
        "batch": 2,
        "rate": 1e-3,
        "evaluations": 27,
        "most_frames": 9216,
        "ema_decay": 0.999,
        "network": {"width": 512, "heads": 4, "stem": 2, "levels": 6},
    },
    "sequence": {
        "epochs": 400,
        "batch": 8,
        "rate": 1e-4,
        "evaluations": 40,
        "even": False,
        "network": {"width": 256, "layers": 8, "heads": 4, "kernel": 31, "dropout": 0.1},
    },
    "caption": {
        "epochs": 200,
        "batch": 8,
        "rate": 2e-5,
        "evaluations": 10,
        "bart": "facebook/bart-base",
        "most_frames": 9300,
        "most_tokens": 512,
        "network": {"layers": 10, "heads": 8, "feed_forward": 2048, "positions": True},
    },
}
PAPER["subactivity-detector"], PAPER["summary"] = PAPER["event-detector"], PAPER["caption"]

SMALL: dict[str, dict[str, Any]] = {
    "event-classifier": {"epochs": 6, "batch": 128, "rate": 3e-2, "evaluations": 3},
    "classifier": {
        "epochs": 8,
        "batch": 16,
        "activity_batch": 3,
        "rate": 5e-3,
        "evaluations": 4,
        "maps": False,
        "network": {"width": 32, "layers": 1},
    },
    "event-detector": {
        "pool": 2,
        "epochs": 6,
        "warm_up_epochs": 1,
        "batch": 2,
        "rate": 4e-3,
        "evaluations": 2,
        "most_frames": 512,
        "ema_decay": None,
        "network": {"width": 48, "heads": 2, "stem": 0, "levels": 5},
    },
    "subactivity-detector": {
        "pool": 15,
        "epochs": 18,
        "warm_up_epochs": 2,
        "batch": 4,
        "rate": 4e-3,
        "evaluations": 2,
        "most_frames": 160,
        "ema_decay": None,
        "network": {"width": 48, "heads": 2, "stem": 0, "levels": 5},
    },
    "sequence": {
        "pool": 70,
        "epochs": 36,
        "batch": 32,
        "rate": 1e-2,
        "evaluations": 6,
        "even": True,
        "network": {"width": 32, "layers": 1, "heads": 2, "kernel": 7, "dropout": 0.1},
    },
    "caption": {
        "pool": 100,
        "epochs": 24,
        "batch": 4,
        "rate": 5e-3,
        "evaluations": 2,
        "bart": {"width": 64, "layers": 1, "heads": 2},
        "most_frames": 150,
        "most_tokens": 160,
        "network": {"layers": 1, "heads": 2, "feed_forward": 128, "positions": True},
    },
}
SMALL["summary"] = SMALL["caption"] | {"most_tokens": 100}

PRESETS = {"paper": PAPER, "small": SMALL}

# In percent, from real audio through Auditory SlowFast: each row's validation and evaluation figures.
# Table 2's labels are our reading of the paper's, under which every top-1 is a whole count of its split.
Published = dict[tuple[str, ...], tuple[tuple[float | None, ...], tuple[float | None, ...]]]

CLASSIFICATION: Published = {
    ("event", "ASF"): ((69.0, 93.6, 30.1, 41.6, 93.5), (67.2, 92.4, 33.1, 41.5, 91.9)),
    ("sub-activity", "Atten"): ((50.0, 92.6, 55.2, 64.9, 85.5), (51.3, 83.3, 47.4, 41.9, 77.5)),
    ("sub-activity", "CrossAtten"): ((51.9, 88.9, 49.7, 65.9, 87.5), (42.3, 74.4, 33.8, 37.0, 76.4)),
    ("activity", "Atten"): ((60.0, None, 60.7, 79.4, 87.2), (83.3, None, 83.3, 94.4, 95.8)),
    ("activity", "CrossAtten"): ((66.7, None, 61.9, 72.7, 84.6), (83.3, None, 83.3, 72.2, 70.8)),
}
DETECTION: Published = {
    ("event", "ActionFormer"): ((17.0, 14.7, 12.8, 11.2, 9.8, 13.1), (16.5, 15.7, 15.0, 13.6, 12.5, 14.6)),
    ("sub-activity", "ActionFormer"): (
        (44.3, 41.0, 30.8, 25.3, 24.3, 33.1),
        (41.8, 37.3, 32.2, 26.0, 22.0, 31.9),
    ),
}
SEQUENCE: Published = {
    ("sub-activity", "Conformer-CTC"): (
        (66.7, 72.2, 75.9, 81.5, 88.9, 79.6),
        (69.2, 74.4, 75.6, 87.2, 87.2, 80.8),
    ),
}
TEXT: Published = {
    ("caption", "rule"): ((24.0, 4.9, 11.4, 20.0, 3.8), (16.8, 2.7, 13.0, 20.2, 2.8)),
    ("caption", "hierarchical"): ((39.2, 10.8, 15.8, 28.5, 16.2), (17.8, 3.4, 9.6, 23.0, 20.1)),
    ("summary", "rule"): ((23.7, 7.99, 11.7, 26.9, 9.3), (17.3, 7.5, 8.8, 20.7, 2.2)),
    ("summary", "hierarchical"): ((28.4, 9.8, 13.5, 32.5, 24.1), (21.8, 7.3, 11.0, 28.3, 11.1)),
}
