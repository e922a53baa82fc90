import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from earwitness.events.windows import SLACK_FRAMES, WINDOW_FRAMES, windows

FRAME = 4


@given(st.integers(0, 2500), st.integers(1, 900), st.booleans())
def test_windows_answer_for_every_sample_once_whatever_the_blocks(length, block, live):
    samples = np.arange(length)
    cut = list(windows(np.split(samples, range(block, length, block)), FRAME, live=live))
    kept = [window.samples[window.kept.start * FRAME : window.kept.stop * FRAME] for window in cut]
    assert np.concatenate([[], *kept]).tolist() == samples.tolist()
    assert [(own[0], own[-1] + 1) for own in kept] == [(window.first, window.last) for window in cut]
    assert all(len(window.samples) <= (WINDOW_FRAMES + SLACK_FRAMES) * FRAME for window in cut)
    whole = windows([samples], FRAME, live=live)
    assert [window.samples.tolist() for window in cut] == [window.samples.tolist() for window in whole]
