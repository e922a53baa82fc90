"""Mixes farm.ogg from Debian's flare-game and unknown-horizons: python -m examples.make_farm /usr/share"""

import sys
from pathlib import Path

import av
import numpy as np

from benchmarks.rendering import Placement, render
from earwitness.audio.decode import load
from earwitness.audio.mixing import looped

RATE = 16000
FLARE, HORIZONS = "games/flare/mods/fantasycore/soundfx", "unknown-horizons/content/audio/sounds"
# The file, its start, its level in dBFS, and the seconds that it is cut or looped to.
SCORE = [
    (f"{FLARE}/environment/raven_loop.ogg", 12, -26, None),
    (f"{HORIZONS}/sheepfield.ogg", 48, -28, 3),
    (f"{HORIZONS}/chapel.ogg", 90, -24, 20),
    (f"{FLARE}/environment/river_loop.ogg", 135, -32, 110),
    *((f"{FLARE}/steps/step_cloth{step % 2 + 1}.ogg", 266 + 0.55 * step, -28, None) for step in range(8)),
    (f"{FLARE}/wood_open.ogg", 272, -22, None),
    (f"{FLARE}/npcs/female_merchant_05.ogg", 275, -22, None),
]

placements = []
for name, start, level_db, seconds in SCORE:
    samples = load(Path(sys.argv[1], name))
    if seconds:
        samples = looped(samples, seconds * RATE)
        samples[-RATE // 2 :] *= np.linspace(1, 0, RATE // 2)
    placements.append(Placement(Path(name).stem, samples, start, level_db))
audio, events = render(placements, 300, np.random.default_rng(0), noise_db=-66)
with av.open(Path(__file__).with_name("farm.ogg"), "w") as container:
    stream = container.add_stream("libopus", RATE, {"b": "20k"}, layout="mono")
    stream.metadata["creation_time"] = "2026-06-01T18:58:30Z"
    frame = av.AudioFrame.from_ndarray(audio[None], format="flt", layout="mono")
    frame.sample_rate = RATE
    container.mux(stream.encode(frame) + stream.encode(None))
for event in events:
    print(f"{event.start:5.1f} {event.end:5.1f} {event.label}")
