"""OpenAI's smallest Whisper, by the path that users take, on synthetic speech among the example's sounds."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import earwitness
from earwitness.audio.decode import load

pytest.importorskip("faster_whisper", reason="needs the [speech] extra")

from earwitness.speech.whisper import model_folder


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
def test_the_words_are_written_at_their_time_and_none_over_the_other_sounds(example, tmp_path):
    try:
        model_folder("tiny")
    except earwitness.EarwitnessError as error:
        if "the model hub did not give" not in str(error):
            raise
        pytest.skip("needs openai/whisper-tiny from the model hub")
    sentence = "please open the window before you leave"
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", tmp_path / "a.wav", sentence], check=True)
    scene = np.concatenate([yard := load(example), load(tmp_path / "a.wav") / 2, yard])
    timeline = earwitness.describe(scene, sample_rate=16000, transcribe=True, speech_model="tiny")
    [utterance] = timeline.transcript
    assert len(set(re.findall(r"\w+", utterance.text.lower())) & set(sentence.split())) >= 6
    assert (utterance.language, utterance.start) == ("en", pytest.approx(len(yard) / 16000, abs=0.4))
    repeated = np.tile(np.pad(load(tmp_path / "a.wav") / 2, (0, 24000)), 4)
    again = earwitness.describe(repeated, sample_rate=16000, transcribe=True, speech_model="tiny").transcript
    assert " ".join(each.text for each in again).count("window") >= 3  # tiny may skip one
    with pytest.raises(earwitness.EarwitnessError, match="knows no language 'xx'"):
        earwitness.describe(example, transcribe=True, speech_model="tiny", language="XX-yy")


@pytest.mark.parametrize(
    ("model", "cause"), [("base", "--speech-model"), ("huge", "a size such as"), (".", "not a Whisper model")]
)
def test_a_model_that_cannot_be_had_is_one_line_and_nothing_is_analysed(cli, example, tmp_path, model, cause):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    ended = cli("describe", example, "--transcribe", "--speech-model", model, env=offline, cwd=tmp_path)
    assert (ended.returncode, ended.stdout, ended.stderr.count("\n")) == (1, "", 1)
    assert cause in ended.stderr
