"""Fills in the top of the spectrum of telephone audio and other recordings at a low sample rate.

The networks take an empty upper half for a muffled sound, and name it wrongly or not at all. Most sounds
go on above a cutoff much as they were just below it, so a mirror image is the better guess.
"""

import numpy as np

TOP_HZ = 8000
# (whole up to, empty from), for rates of 8 kHz and of 11 or 12 kHz. A resampler's slope lies between.
CUTOFFS_HZ = ((3650, 4750), (5000, 6750))
# Wide-band sound seldom falls this far between the two. The image fades in from the first depth to the
# second, or a sound on the edge would change its name with every copy.
CLIFF_DB, IMAGE_GAIN_DB = (20.0, 30.0), (-30.0, 0.0)
MIRRORED_HZ = 1500
FADE_DB = (-2.0, -12.0)
_BAND_HZ = 250


def widened(magnitudes: np.ndarray) -> np.ndarray:
    """(columns, bins) up to 8 kHz, mirrored above the cutoff if they have one."""
    inner = magnitudes[2:-2]  # the cut ends of a window click, at all frequencies
    power = np.einsum("cb,cb->b", inner, inner)
    bands = TOP_HZ // _BAND_HZ
    # The median leaves out a whistle or a codec's tone.
    levels = np.median(power[np.linspace(0, len(power) - 1, 8 * bands, dtype=int)].reshape(bands, 8), axis=1)
    levels_db = 10 * np.log10(np.maximum(levels, 1e-30))
    for whole, empty in CUTOFFS_HZ:
        below, above = levels_db[whole // _BAND_HZ - 3 : whole // _BAND_HZ], levels_db[empty // _BAND_HZ :]
        if (cliff_db := below.min() - above.max()) > CLIFF_DB[0]:
            magnitudes = mirrored(magnitudes, whole, float(np.interp(cliff_db, CLIFF_DB, IMAGE_GAIN_DB)))
        if cliff_db >= CLIFF_DB[1]:
            break
    return magnitudes


def mirrored(magnitudes: np.ndarray, cutoff_hz: float, gain_db: float = 0.0) -> np.ndarray:
    """The band below the cutoff, reflected to and fro above it and fading. What is louder there stays."""
    bins = magnitudes.shape[1]
    edge, span = (round((bins - 1) * hertz / TOP_HZ) for hertz in (cutoff_hz, MIRRORED_HZ))
    image = np.pad(magnitudes[:, edge - span : edge], ((0, 0), (0, bins - edge)), mode="reflect")[:, span:]
    image *= 10 ** ((np.linspace(*FADE_DB, bins - edge, dtype=np.float32) + gain_db) / 20)
    return np.hstack([magnitudes[:, :edge], np.maximum(magnitudes[:, edge:], image)])
