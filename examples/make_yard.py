"""Mixes yard.ogg from Debian's sonic-pi-samples: python -m examples.make_yard /usr/share/sonic-pi/samples"""

import sys
from pathlib import Path

import av
import numpy as np

from benchmarks.rendering import Placement, render
from earwitness.audio.decode import load

SCORE = [("misc_crow", 1.0), ("misc_crow", 3.5), ("guit_em9", 6.0), ("drum_roll", 15.0)]

placements = [Placement(name, load(Path(sys.argv[1], f"{name}.flac")), start) for name, start in SCORE]
audio, events = render(placements, 22, np.random.default_rng(0))
with av.open(Path(__file__).with_name("yard.ogg"), "w") as container:
    stream = container.add_stream("libopus", 16000, {"b": "40k"}, layout="mono")
    frame = av.AudioFrame.from_ndarray(audio[None], format="flt", layout="mono")
    frame.sample_rate = 16000
    container.mux(stream.encode(frame) + stream.encode(None))
for event in events:
    print(f"{event.start:5.1f} {event.end:5.1f} {event.label}")
