import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from earwitness.detection.smoothing import STEP_FRAMES, smoothed


def sounds(*steps):
    """The features of unlike sounds, one after another, each of so many steps."""
    return np.eye(len(steps), dtype=np.float32).repeat(steps, axis=0)


@given(st.integers(1, 30), st.integers(1, 30), st.floats(-9, 9), st.floats(-9, 9))
def test_a_sound_takes_nothing_from_an_unlike_neighbour(first, second, before, after):
    logits = np.repeat([before, after], [first * STEP_FRAMES, second * STEP_FRAMES])[:, None]
    np.testing.assert_allclose(smoothed(logits, sounds(first, second)), logits, atol=1e-4)


def test_a_dip_in_a_steady_sound_is_half_filled():
    logits = np.repeat([2.0, -4, 2], np.array([20, 2, 20]) * STEP_FRAMES)[:, None]
    assert -1.5 < smoothed(logits, sounds(42))[21 * STEP_FRAMES, 0] < -1


@given(st.integers(1, 100), st.integers(0, 99))
def test_any_number_of_frames_keeps_its_shape(frames, seed):
    rng = np.random.default_rng(seed)
    result = smoothed(rng.normal(size=(frames, 3)), rng.normal(size=(-(-frames // STEP_FRAMES), 4)))
    assert result.shape == (frames, 3)
    assert np.isfinite(result).all()
