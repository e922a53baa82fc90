"""Which frames hold anything to hear. The encoder hears every window at full level, so it cannot tell."""

import numpy as np

# Noise at -55 dBFS stays under this from frame to frame.
NOISE_DB = -52.5
# A fainter sound counts if it stands this far out from the window's floor, and is above FAINTEST_DB.
CONTRAST_DB = 9.0
FAINTEST_DB = -72.0
_SUBFRAMES = 16


def audible_frames(frames: np.ndarray) -> np.ndarray:
    """(frames, samples) of one window to (frames,) booleans."""
    # Variance within 5 ms leaves out rumble, whose level swings widely between frames.
    parts = frames.reshape(len(frames), _SUBFRAMES, -1)
    centred = parts - np.einsum("fps->fp", parts)[..., None] / parts.shape[2]
    power = np.einsum("fps,fps->f", centred, centred) / frames.shape[1]  # twice as fast as var()
    levels = 10 * np.log10(power + 1e-12)
    # Digital silence is no floor: faint noise beside it is still only noise.
    live = levels[levels > -100]
    floor = np.percentile(live, 10) if len(live) else 0.0
    return (levels > NOISE_DB) | (levels > max(floor + CONTRAST_DB, FAINTEST_DB))
