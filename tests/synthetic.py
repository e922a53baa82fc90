"""The synthetic weights and signals on which the reference outputs were computed."""

import json
import wave
import zlib

import numpy as np


def uniform(name, shape):
    return 2 * np.random.default_rng(zlib.crc32(name.encode())).random(shape) - 1


def weights(reference, model):
    """A state dict in the published layout. Counters and front-end buffers are zeros: loaders ignore them."""
    import torch

    state = {}
    for key, entry in json.loads((reference / f"{model}.keys.json").read_text()).items():
        if "centre" in entry:
            values = entry["centre"] + entry["spread"] * uniform(key, entry["shape"])
            state[key] = torch.from_numpy(values.astype(np.float32))
        else:
            state[key] = torch.zeros(
                entry["shape"], dtype=getattr(torch, entry["dtype"].removeprefix("torch."))
            )
    if model == "temporal_captioner":
        state["cap_model.decoder.classifier.bias"][2] += 4
    return state


def signal(name, rate):
    """Signal "a" (4 s) or "b" (3 s), as float32."""
    n = np.arange({"a": 4, "b": 3}[name] * rate)
    t, z = n / rate, uniform(f"noise_{name}", len(n))

    def sine(cycles):
        return np.sin(2 * np.pi * cycles)

    def gate(start, end):
        return (round(start * rate) <= n) & (n < round(end * rate))

    if name == "a":
        tones = 0.3 * sine(440 * t) * gate(0.2, 1.4) + 0.2 * sine(1000 * t + 600 * t**2) * gate(1, 2.6)
        return (0.003 * z + tones + 0.3 * z * gate(3, 3.6)).astype(np.float32)
    tones = 0.2 * sine(3000 * t) * (1 + sine(4 * t)) + 0.3 * sine(150 * t) * gate(1.5, 3)
    return (0.02 * z + tones).astype(np.float32)


def write_wav(path, samples, rate):
    """24 bits, so that rounding stays far below the signals' noise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 3, rate, 0, "NONE", ""))
        whole = np.round(samples * (2**23 - 1)).astype("<i4")
        file.writeframes(whole.view(np.uint8).reshape(-1, 4)[:, :3].tobytes())
