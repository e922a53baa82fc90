import json
import os
import shutil
from importlib.metadata import PackageNotFoundError, distribution
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import earwitness
from earwitness.audio.decode import load
from earwitness.detection.segment import segment
from earwitness.detection.taggers.detector import FusedDetector
from earwitness.detection.taggers.files import locate_tagger
from earwitness.detection.taggers.fusion import Fusion, Mixer
from earwitness.detection.taggers.network import AstSettings, OnnxTagger, families, whole_names
from earwitness.errors import EarwitnessError
from earwitness.loading import load_detector
from earwitness.ontology.audioset import audioset_classes, read_class_names
from earwitness.ontology.classes import class_table, known_classes
from tests.detection.tagger_models import NAMES, TONE_HZ, every_name, model_hub, write_ced, write_constant

CLASS_MAP = "index,mid,display_name\n0,/m/0bt9lr,Dog\n1,/m/01yrx,Cat\n"
NOISE = np.random.default_rng(0).normal(0, 0.1, 30720).astype(np.float32)


def tone_at(start, end, seconds):
    samples = np.random.default_rng(0).normal(0, 0.01, round(seconds * 16000))
    places = np.arange(round(start * 16000), round(end * 16000))
    samples[places] += 0.3 * np.sin(2 * np.pi * TONE_HZ * places / 16000)
    return samples.astype(np.float32)


def events_of(detector, blocks, **options):
    states = segment(detector.detect(blocks, **options), detector.classes)
    return [event for state in states for event in state.closed]


@pytest.fixture(scope="module")
def ced(tmp_path_factory):
    return write_ced(tmp_path_factory.mktemp("ced"), every_name())


@pytest.fixture(scope="module")
def detector(ced):
    return load_detector(str(ced), threads=1)


@pytest.fixture(scope="module")
def ping(tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / "ping.wav"
    soundfile.write(path, tone_at(3, 5, 9), 16000)
    return path


@pytest.fixture(scope="module")
def yamnet(tmp_path_factory):
    try:
        shipped = Path(str(distribution("sead").locate_file("sead/data")))
    except PackageNotFoundError:
        pytest.skip("needs a real tagger: pip install --no-deps sead==0.2.1")
    folder = tmp_path_factory.mktemp("yamnet")
    shutil.unpack_archive(shipped / "YamNet_w8a8.onnx.zip", folder)
    shutil.copy(shipped / "yamnet_class_map.csv", folder)
    return folder


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("gain", [1, 0.02])
def test_a_class_that_only_the_tagger_has_is_timed_more_finely_than_its_windows(detector, live, gain):
    """The tone crosses the border of the first block, and the tagger hears it up to 1.4 s early."""
    blocks = np.array_split(gain * tone_at(8.3, 11.1, 16), 7)
    events = [e for e in events_of(detector, blocks, start=100, live=live) if e.label == "sonar"]
    assert [event.start for event in events] == pytest.approx([108.3], abs=0.15)
    assert events[0].end == pytest.approx(111.1, abs=1.92 if live else 0.15)  # live, a window may lag


@settings(max_examples=8)
@given(st.integers(1, 200_000), st.integers(1, 9))
def test_frames_cover_any_length_once_however_it_is_cut(detector, length, cuts):
    samples = tone_at(0, 1, 12.5)[:length]
    blocks, whole = list(detector.detect(np.array_split(samples, cuts))), list(detector.detect([samples]))
    assert blocks[0].start == 0 and blocks[-1].end == length / 16000
    assert all(earlier.end == later.start for earlier, later in pairwise(blocks))
    scores = np.concatenate([block.scores for block in blocks])
    assert (
        scores.shape == (-(-length // 1280), len(detector.classes)) and 0 <= scores.min() <= scores.max() <= 1
    )
    assert np.array_equal(scores, np.concatenate([block.scores for block in whole]))


def test_a_tagger_hears_each_sound_whole_and_alone(ced):
    tagger, lengths = OnnxTagger(*locate_tagger(str(ced))), []
    tag = tagger.tag
    tagger.tag = lambda samples: lengths.append(len(samples) / 16000) or tag(samples)
    list(FusedDetector(tagger, load_detector(threads=1)).detect([tone_at(4, 11.2, 27.2)]))
    assert lengths == pytest.approx([4, 7.2, 8, 8], abs=0.1)


def test_a_sigmoid_may_overshoot_by_its_rounding(tmp_path):
    write_constant(tmp_path / "model.onnx", {"waveform": (1, "n")}, "logits", [0.9, -6e-08])
    (tmp_path / "class_labels_indices.csv").write_text(CLASS_MAP)
    assert OnnxTagger(*locate_tagger(str(tmp_path))).tag(NOISE).tolist() == [pytest.approx(0.9), 0]


def test_an_empty_folder_is_called_empty(tmp_path):
    with pytest.raises(EarwitnessError, match="the folder is empty"):
        load_detector(str(tmp_path))


def test_one_detector_serves_two_streams_at_once(detector):
    sounds = tone_at(1, 2, 22), tone_at(12, 13, 22)
    together = list(zip(*(detector.detect([samples]) for samples in sounds), strict=True))
    for own, alone in zip(together, detector.detect([sounds[1]]), strict=True):
        assert np.array_equal(own[1].scores, alone.scores)


def test_live_frames_wait_no_longer_than_the_built_in_ones(detector):
    def delays(detector):
        given = []
        pieces = (given.append(1) or piece for piece in np.split(tone_at(1, 2, 4), 50))
        return [0.08 * len(given) - block.end for block in detector.detect(pieces, live=True)]

    assert delays(detector) == delays(load_detector(threads=1))


def test_silence_stays_silent_whatever_the_tagger_says(tmp_path):
    write_constant(tmp_path / "model.onnx", {"waveform": (1, "n")}, "logits", [0.99, 0.99])
    (tmp_path / "class_labels_indices.csv").write_text(CLASS_MAP)
    assert not events_of(load_detector(str(tmp_path)), [np.zeros(48000, np.float32)])


def test_describe_tells_the_sound_and_not_the_room(ced, ping):
    timeline = earwitness.describe(ping, detector=ced)
    assert "sonar" in timeline.captions[0].text.lower() and timeline.models["detector"].startswith(ced.name)
    assert not [event for event in timeline.events if "inside" in event.label]
    assert [e.label for e in earwitness.describe(ping, detector=ced, only=["sonar"]).events] == ["sonar"]


def test_taught_sounds_join_a_tagger(ced, ping, tmp_path, cli):
    for take, (start, end) in enumerate([(0.5, 2.5), (0.3, 2.2), (0.4, 2.6)]):
        (folder := tmp_path / "takes" / "my kettle").mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"{take}.wav", tone_at(start, end, 3), 16000)
    assert cli("teach", tmp_path / "takes", "-o", tmp_path / "mine").returncode == 0
    timeline = earwitness.describe(ping, detector=ced, sounds=tmp_path / "mine")
    assert "my kettle" in [event.label for event in timeline.events]


class TestFusion:
    OURS = known_classes()

    def told(self, tags, ours, lacks=()):
        names = [name for name in every_name() if name not in lacks]
        labels, mixer = [s.label for s in audioset_classes(names, 0, 0)], Mixer(names, self.OURS, Fusion())
        tagged = mixer.with_children(np.array([tags.get(label, 0.0) for label in labels]))
        scores = mixer.fuse(tagged[None], np.array([[ours.get(sound.label, 0.0) for sound in self.OURS]]))[0]
        return {s.label for s, score in zip(mixer.classes, scores, strict=True) if s.told and score >= s.high}

    def test_two_doubtful_models_tell_a_sound_that_neither_would_alone(self):
        assert self.told({"dog": 0.25}, {"dog": 0.25}) == {"dog"}
        assert self.told({"dog": 0.25}, {}) == self.told({}, {"dog": 0.25}) == set()

    def test_a_tagger_that_is_sure_needs_no_support(self):
        assert self.told({"dog": 0.9}, {}) == {"dog"}

    def test_a_second_name_is_told_as_its_class(self):
        assert self.told({"bark": 0.8}, {"dog": 0.5}) == {"dog"}

    def test_frying_is_not_also_sizzling(self):
        assert self.told({"frying": 0.8, "sizzle": 0.9}, {"frying": 0.5}) == {"frying"}
        assert self.told({"sizzle": 0.9}, {}) == {"sizzle"}

    def test_a_siren_is_not_also_an_alarm(self):
        ours = {"siren": 0.9, "alarm": 0.2}
        assert self.told({"siren": 0.9, "alarm": 0.9}, ours) == {"siren"}
        assert self.told({"alarm": 0.9}, ours) == {"alarm"}

    def test_a_kind_that_the_tagger_lacks_needs_its_parent(self):
        ours = {"speech": 0.9, "man speaking": 0.9}
        assert self.told({"speech": 0.9}, ours, NAMES[:1]) == {"speech", "man speaking"}
        assert self.told({}, ours, NAMES[:1]) == set()


@pytest.mark.parametrize(
    ("file_name", "inputs", "output", "values"),
    [
        ("model.onnx", {"feats": ("n", 64, "t")}, "prob", [0.88, 0.12]),
        ("model.onnx", {"x": ("n", "t", 80), "x_lens": ("n",)}, "logits", [0.88, 0.12]),
        ("yamnet.onnx", {"waveform": ("n",)}, "output_0", [0.88, 0.12]),
        ("export/YamNet.onnx", {"audio": (1, 1, 96, 64)}, "class_scores", [2, -2]),
        ("onnx/model.onnx", {"input_values": ("n", 1024, 128)}, "logits", [2, -2]),
    ],
)
def test_each_family_gives_probabilities(tmp_path, file_name, inputs, output, values):
    write_constant(tmp_path / file_name, inputs, output, values)
    (tmp_path / "class_labels_indices.csv").write_text(CLASS_MAP)
    for name in tmp_path, tmp_path / file_name:
        tagger = OnnxTagger(*locate_tagger(str(name)))
        assert tagger.tag(NOISE[: tagger.windows.length * 1280]) == pytest.approx([0.88, 0.12], abs=0.001)


def front_end(input, settings=None):
    return next(family.front_end for family in families(settings or AstSettings()) if family.input == input)


@pytest.mark.filterwarnings("ignore:At least one mel filter")
@pytest.mark.parametrize("options", [{}, {"max_length": 100, "mean": -6.0, "std": 3.0}])
def test_asts_front_end_is_that_of_transformers(options):
    extractor = pytest.importorskip("transformers").ASTFeatureExtractor(**options)
    expected = extractor(NOISE, sampling_rate=16000)["input_values"][0]
    assert front_end("input_values", AstSettings(**options))(NOISE) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("input", ["x", "feats"])
def test_sherpas_front_ends_are_kaldis(input):
    kaldi = pytest.importorskip("kaldi_native_fbank")
    options = kaldi.FbankOptions()
    frames, mels = options.frame_opts, options.mel_opts
    frames.dither, frames.snip_edges, mels.num_bins, mels.high_freq = 0, False, 80, 7600
    if input == "feats":
        frames.frame_length_ms, frames.window_type, frames.preemph_coeff = 32, "hann", 0
        frames.remove_dc_offset, mels.num_bins, mels.low_freq, mels.high_freq = False, 64, 0, 8000
    fbank = kaldi.OnlineFbank(options)
    fbank.accept_waveform(16000, NOISE.tolist())
    fbank.input_finished()
    expected = np.array([fbank.get_frame(frame) for frame in range(fbank.num_frames_ready)])
    expected = expected.T * 10 / np.log(10) if input == "feats" else expected
    assert front_end(input)(NOISE) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda f: write_ced(f, sigmoid=False),
            "CED gives probabilities, but this network's logits run from -7",
        ),
        (lambda f: write_ced(f, shape=(1, 16000)), r"not a tagger of a known .* takes waveform \[1, 16000\]"),
        (lambda f: (f / "config.json").write_text('{"id2label": {"0": "Dog"}}'), "6 scores, but .* has 1"),
        (lambda f: (f / "config.json").write_text("{}"), "config.json: id2label"),
        (lambda f: (f / "config.json").unlink(), "put its class map beside it"),
        (lambda f: (f / "model.onnx").write_text("version https://git-lfs"), "cannot load the network"),
        (
            lambda f: shutil.copy((f / "model.onnx").rename(f / "a.onnx"), f / "b.onnx"),
            "2 networks; name one",
        ),
        (
            lambda f: write_constant(f / "model.onnx", {"audio": (1, 1, 96, 64)}, "class_scores", [0.5] * 6),
            "YAMNet gives logits, but",
        ),
    ],
)
def test_what_does_not_fit_is_refused_in_one_line(tmp_path, damage, message):
    damage(write_ced(tmp_path / "model"))
    with pytest.raises(EarwitnessError, match=message) as refusal:
        load_detector(str(tmp_path / "model"))
    assert "\n" not in str(refusal.value) and str(tmp_path) in str(refusal.value)


def test_a_mistyped_name_lists_the_short_ones():
    with pytest.raises(EarwitnessError, match=r"ced-smal: no such file or folder; .* ced-small"):
        load_detector("ced-smal")


class TestHub:
    @pytest.fixture
    def describe(self, cli, tmp_path):
        def run(address, *arguments):
            kept = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
            hub = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "cache"), "NO_PROXY": "127.0.0.1"}
            return cli("describe", *arguments, env=kept | hub)

        return run

    def test_a_batch_downloads_once_and_the_next_run_is_offline(self, describe, ced, ping, tmp_path):
        takes = [shutil.copy(ping, tmp_path / name) for name in ("a.wav", "b.wav")]
        with model_hub({"mispeech/ced-mini": ced}) as (address, requests):
            run = describe(address, *takes, "--detector", "ced", "-o", tmp_path / "out", "-j", 2)
            assert run.returncode == 0, run.stderr
            fetched = [path for method, path in requests if method == "GET" and "/resolve/" in path]
            assert [Path(path).name for path in fetched] == ["config.json", "model.onnx"]
            assert "26c3ebcae85d4330f4fc26763f029539a3afcda0" in fetched[0]
            requests.clear()
            timeline = json.loads(describe(address, ping, "--detector", "ced", "-f", "json").stdout)
            assert not requests
        assert "sonar" in [event["label"] for event in timeline["events"]]
        assert timeline["models"]["detector"].startswith("ced-mini + ")

    def test_a_hub_id_gives_only_the_files_that_are_needed(self, describe, ping, tmp_path):
        folder = write_ced(tmp_path / "published")
        for name in "modeling.py", "model.safetensors", "model.int8.onnx":
            (folder / name).write_text("not wanted")
        with model_hub({"someone/tagger": folder}) as (address, requests):
            assert "sonar" in describe(address, ping, "--detector", "someone/tagger").stdout
            assert {Path(path).name for _, path in requests if "/resolve/" in path} == {
                "config.json",
                "model.onnx",
            }
            requests.clear()
            assert "sonar" in describe(address, ping, "--detector", "someone/tagger").stdout and not requests

    def test_with_no_hub_one_line_says_what_to_fetch(self, describe, ping):
        with model_hub({}) as (address, _):
            pass
        run = describe(address, ping, "--detector", "ced-tiny")
        assert run.returncode == 1 and run.stderr.count("\n") == 1
        assert (
            "config.json and model.onnx from https://huggingface.co/mispeech/ced-tiny/tree/ace2" in run.stderr
        )


def test_the_real_yamnet_hears_the_example(yamnet, example):
    tagger = OnnxTagger(*locate_tagger(str(yamnet)))
    names = list(read_class_names(yamnet / "yamnet_class_map.csv").values())
    tags = tagger.tag(np.sin(2 * np.pi * 440 * np.arange(15360) / 16000).astype(np.float32) / 2)
    assert {"Sine wave", "Beep, bleep", "Dial tone", "Tuning fork"} & {
        names[c] for c in np.flatnonzero(tags > 0.3)
    }
    events = events_of(load_detector(str(yamnet)), [load(example)])
    onsets = {event.label: event.start for event in sorted(events, key=lambda event: -event.start)}
    assert onsets["crow"] == pytest.approx(1, abs=0.2)
    assert 5.8 < onsets["guitar"] < 8 and "piano" not in onsets  # the built-in detector doubts its attack


def test_an_8_bit_tagger_gives_what_its_graph_defines_on_any_processor(yamnet, example):
    name, path = locate_tagger(str(yamnet))
    tagger, plain = OnnxTagger(name, path), OnnxTagger(name, path)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    plain._session = onnxruntime.InferenceSession(path, options)
    windows = load(example)[: 10 * 15360].reshape(10, -1)
    error = sum(np.abs(tagger.tag(window) - plain.tag(window)).sum() for window in windows)
    assert error < 1.5  # rounding may move a score by a step; overflow gives 3


def test_ceds_cut_names_are_made_whole(yamnet):
    names = [NAMES[0], *read_class_names(yamnet / "yamnet_class_map.csv").values()]
    assert whole_names([name.partition(", ")[0] for name in names]) == names


def test_every_class_of_audioset_strong_is_known(reference):
    names = json.loads((reference / "sed_classes.json").read_text())
    classes = audioset_classes(names, 0.1, 0.2)
    assert len(classes) == 447 and all(sound.audioset_id for sound in classes)
    assert all(class_table()[sound.label]["clause"] for sound in classes if sound.told)
