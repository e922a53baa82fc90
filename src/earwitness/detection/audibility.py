"""Which frames hold anything to hear. The network levels its input, so it cannot tell faint from loud."""

import numpy as np

# Noise at -55 dBFS stays under this from frame to frame.
NOISE_DB = -52.5
# A fainter sound counts if it stands this far out from the window's floor, and is above FAINTEST_DB.
CONTRAST_DB = 9.0
FAINTEST_DB = -72.0
# Digital silence is no floor: faint noise beside it is still only noise.
SILENCE_DB = -100.0
# A window whose loudest frame is under the first level is judged again, as if that frame had the second.
LOW_GAIN_DB, USUAL_DB = -40.0, -20.0
MOST_GAIN_DB = 140.0
# The level of noise varies less than this, between the 20th and 80th percentile of its frames.
STEADY_DB = 3.0
LONGEST_BURST_FRAMES = 20
ROUNDING_DB = -90.0  # one step of 16 bits
# A long window is judged in parts, so that the floor follows the recording.
LONGEST_PART_FRAMES = 150
_SUBFRAMES = 16


class Audibility:
    """Judges the windows of one recording, in order. A long faint sound stands out from an earlier floor."""

    def __init__(self) -> None:
        self._loudest_db, self._floor_db = -np.inf, np.inf

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """(frames, samples) of one window to (frames,) booleans."""
        parts = np.array_split(frames, -(-len(frames) // LONGEST_PART_FRAMES))
        return np.concatenate([self._audible(part) for part in parts])

    def _audible(self, frames: np.ndarray) -> np.ndarray:
        # Variance within 5 ms leaves out rumble, whose level swings widely between frames.
        parts = frames.reshape(len(frames), _SUBFRAMES, -1)
        centred = parts - np.einsum("fps->fp", parts)[..., None] / parts.shape[2]
        power = np.einsum("fps,fps->f", centred, centred) / frames.shape[1]  # twice as fast as var()
        levels = 10 * np.log10(power + 1e-12)
        audible = (levels > NOISE_DB) | (levels > max(_floor(levels) + CONTRAST_DB, FAINTEST_DB))
        self._loudest_db = max(self._loudest_db, levels.max())
        if levels.max() >= LOW_GAIN_DB:
            return audible
        levels = 10 * np.log10(power + 1e-30)
        gain = min(USUAL_DB - levels.max(), MOST_GAIN_DB)
        is_silent = levels + gain <= SILENCE_DB
        # In digital silence the filter that removes DC dies away smoothly: that is neither sound nor floor.
        levels[power < 0.003 * np.einsum("fs,fs->f", frames, frames) / frames.shape[1]] = -np.inf
        floor = _floor(levels + gain) - gain
        if self._loudest_db < LOW_GAIN_DB:
            if np.mean(levels + gain > SILENCE_DB) > 0.5:
                self._floor_db = min(self._floor_db, floor)
            floor = min(floor, self._floor_db + CONTRAST_DB)
            if is_silent.mean() > 0.1 and _is_more_than_noise(levels):  # the floor was rounded to zero
                floor = min(floor, ROUNDING_DB - CONTRAST_DB)
        return audible | (levels > max(floor + CONTRAST_DB, FAINTEST_DB - gain))


def audible_frames(frames: np.ndarray) -> np.ndarray:
    """For a window by itself."""
    return Audibility()(frames)


def _floor(levels: np.ndarray) -> float:
    live = levels[levels > SILENCE_DB]
    return np.percentile(live, 10) if len(live) else 0.0


def _is_more_than_noise(levels: np.ndarray) -> bool:
    """Whether what lies among digital silence is short or uneven."""
    live = levels > ROUNDING_DB
    if live.sum() <= LONGEST_BURST_FRAMES:
        return not (live[0] or live[-1])
    return bool(np.ptp(np.percentile(levels[live], (20, 80))) > STEADY_DB)
