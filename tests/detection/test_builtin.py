import json
import shutil

import av
import numpy as np
import pytest

import earwitness
from benchmarks.everyday import read_everyday
from earwitness.audio.decode import load
from earwitness.audio.mixing import noise
from earwitness.audio.spectra import spectrum
from earwitness.detection.encoder import Encoder
from earwitness.detection.features import with_encoder_features
from earwitness.formats.audioset import read_ontology
from earwitness.io.machine import WEIGHTS
from earwitness.loading import load_detector


@pytest.mark.parametrize("slope", [0, 1, 2])
@pytest.mark.parametrize("level_db", [-55, -70, -200])
def test_faint_noise_holds_nothing(level_db, slope):
    audio = noise(25 * 16000, level_db, np.random.default_rng(slope), slope)
    audio[: 3 * 16000] = 0
    timeline = earwitness.describe(audio, sample_rate=16000, sensitivity=1)
    assert (timeline.events, timeline.captions, timeline.summary) == ([], [], "Nothing was heard.")


def test_scores_do_not_depend_on_threads_or_blocks(example):
    samples = np.tile(load(example), 3)
    alone = list(load_detector(threads=1).detect([samples]))
    shared = list(load_detector(threads=3).detect(np.array_split(samples, 17)))
    assert np.array_equal(*(np.concatenate([block.scores for block in run]) for run in (alone, shared)))
    assert alone[0].hop_seconds <= 0.1


def test_nothing_five_seconds_away_changes_a_score(example):
    crow, drums = load(example, end=4.8), load(example, start=15, end=19.8)
    room = noise(round(5.12 * 16000), -45, np.random.default_rng(0))

    def scores(after):
        return next(load_detector(threads=1).detect([np.concatenate([crow / 10, room, after])])).scores[:60]

    assert scores(room).max() > 0.9
    np.testing.assert_allclose(scores(4 * drums), scores(room), atol=0.03)


def test_a_detector_of_version_2_is_not_smoothed(tmp_path, example):
    shutil.copy(WEIGHTS / "picture.onnx", tmp_path)
    description = json.loads((WEIGHTS / "detector.json").read_text()) | {"format_version": 2}
    (tmp_path / "detector.json").write_text(json.dumps(description))
    plain, smooth = (load_detector(name).analyse(load(example))[0] for name in (str(tmp_path), "built-in"))
    assert np.abs(np.diff(smooth, axis=0)).mean() < 0.9 * np.abs(np.diff(plain, axis=0)).mean()
    np.testing.assert_allclose(smooth.mean(0), plain.mean(0), atol=0.3)


@pytest.mark.parametrize(("codec", "name", "bits"), [("libopus", "a.opus", 6000), ("mp3", "a.mp3", 8000)])
def test_noise_at_a_low_bit_rate_is_not_named(tmp_path, codec, name, bits):
    samples = noise(30 * 16000, -30.5, np.random.default_rng(5))
    frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.sample_rate = 16000
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream(codec, 16000, {"b": str(bits)}, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    assert [event.label for event in earwitness.describe(tmp_path / name).events] == ["unidentified sound"]


def test_the_encoders_features_are_added_on_request(example):
    samples = np.tile(load(example), 2)
    blocks = with_encoder_features(load_detector(threads=1)).detect(np.array_split(samples, 9))
    assert np.array_equal(np.concatenate([block.features for block in blocks]), Encoder().encode(samples))


def test_every_everyday_sound_has_a_class(cli, data):
    listed = json.loads(cli("classes", "--format", "json").stdout)
    ids = {row["audioset_id"] for row in listed if row["told"]} - {None}
    ontology = read_ontology(data / "audioset" / "ontology.json")
    everyday = read_everyday(data / "audioset" / "everyday.csv", ontology)
    assert len(ids) >= 80
    assert ids - {"/m/0174k2"} <= set(ontology.names)  # a washing machine is only in AudioSet Strong
    assert [sound.group for sound in everyday if not sound.ids & {row["audioset_id"] for row in listed}] == []


def test_a_detector_from_a_later_release_is_refused(tmp_path, example):
    (tmp_path / "detector.json").write_text('{"format_version": 4}')
    with pytest.raises(earwitness.EarwitnessError, match="format version 4 needs a newer"):
        earwitness.describe(example, detector=tmp_path)


def test_a_damaged_detector_is_named(tmp_path, example):
    shutil.copy(WEIGHTS / "detector.json", tmp_path)
    (tmp_path / "picture.onnx").write_text("not a network")
    with pytest.raises(earwitness.EarwitnessError, match=r"picture\.onnx: cannot load"):
        earwitness.describe(example, detector=tmp_path)


def test_the_encoder_is_whispers(example):
    """Against Transformers' own front end and stem."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    try:
        whisper = transformers.WhisperModel.from_pretrained("openai/whisper-base").encoder
    except OSError:
        pytest.skip("openai/whisper-base cannot be downloaded")
    from earwitness.training.detector.export import whisper_layers

    samples = load(example, start=10, end=18)  # wide-band, as Whisper fills nothing in
    samples *= 0.7 / np.abs(samples).max()
    mel = transformers.WhisperFeatureExtractor()(
        samples, sampling_rate=16000, padding="longest", return_tensors="pt"
    )
    gelu = torch.nn.functional.gelu
    with torch.no_grad():
        stem = gelu(whisper.conv2(gelu(whisper.conv1(mel.input_features))))[0].T
        tokens = (stem + whisper.embed_positions.weight[: len(stem)]).reshape(1, -1, 2, 512).mean(2)
        layer = whisper.layers[0](tokens, None)[0].reshape(-1, 512) - (
            tokens[0] - stem.reshape(-1, 2, 512).mean(1)
        )
        exact = whisper_layers()(torch.from_numpy(spectrum(samples))).numpy()
    np.testing.assert_allclose(exact[:, :512], stem.reshape(-1, 4, 512).mean(1), atol=2e-3)
    np.testing.assert_allclose(exact[:, 512:1024], layer.reshape(-1, 2, 512).mean(1), atol=5e-3)
    assert np.median((Encoder().encode(samples) - exact).std(0) / exact.std(0)) < 0.1
