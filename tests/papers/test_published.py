"""The loaders and networks against outputs of the authors' code, from synthetic weights in their layouts."""

import json
import os

import numpy as np
import pytest

from tests import synthetic

torch = pytest.importorskip("torch")

from earwitness.captioning.beam_search import END
from earwitness.errors import EarwitnessError
from earwitness.networks import checkpoints
from earwitness.networks.checkpoints import under
from earwitness.networks.features import Sound
from earwitness.papers import runtime
from earwitness.papers.xie2023 import panns, published
from earwitness.papers.xie2023.captioner import Clips, stack
from earwitness.papers.xie2023.panns import LOG_MEL
from earwitness.papers.xie2023.tags import double_threshold

WORDS = ["<pad>", "<start>", "<end>", "<unk>", *(f"w{index}" for index in range(4, 4981))]


def sound(name):
    return Sound(name, lambda rate: synthetic.signal(name, rate))


def close(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(found.detach().numpy(), expected, atol=tolerance, rtol=0)


def text(tokens):
    return " ".join(WORDS[token] for token in tokens if token != END)


@pytest.fixture(scope="module")
def folder(reference, tmp_path_factory):
    """The authors' captioner, as a download from the hub."""
    folder = tmp_path_factory.mktemp("authors")
    checkpoints.write_tensors(
        folder / "model.safetensors", synthetic.weights(reference, "temporal_captioner")
    )
    vocabulary = {word: index for index, word in reversed(list(enumerate(WORDS)))}
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"type": "WordLevel", "vocab": vocabulary}}))
    (folder / "classes.txt").write_text("\n".join(json.loads((reference / "sed_classes.json").read_text())))
    config = {"architectures": ["Cnn14RnnTempAttnGruModel"], "auto_map": {"AutoModel": "hf_wrapper.Model"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "hf_wrapper.py").write_text("raise SystemExit('code from the model folder ran')")
    yield folder
    (folder / "model.safetensors").unlink()


@pytest.fixture(scope="module")
def captioner(folder):
    return published.load_captioner(str(folder))


@pytest.fixture(scope="module")
def expected(reference):
    arrays = np.load(reference / "temporal_captioner.expected.npz")
    return {**arrays, **json.loads((reference / "temporal_captioner.expected.json").read_text())}


@pytest.mark.parametrize("name", "ab")
def test_the_detector_matches(captioner, expected, name):
    close(sound(name).frames(LOG_MEL), expected[f"{name}_logmel"], 1e-2)
    close(captioner.sed.scores(sound(name)), expected[f"{name}_sed_probs"])
    frames = expected[f"{name}_sed_probs"].repeat(4, axis=0)
    frames = np.pad(frames, [(0, expected[name]["sed_frames"] - len(frames)), (0, 0)], mode="edge")
    assert double_threshold(frames) == list(map(tuple, expected[name]["sed_segments"]))


@pytest.mark.parametrize("name", "ab")
def test_the_captioner_matches(captioner, expected, name):
    network, clip = captioner.network, captioner.encode(sound(name))
    close(clip.frames, expected[f"{name}_cnn_frames"])
    assert clip.tags == expected[name]["sed_tag"]
    assert captioner.caption(sound(name)) == text(expected[name]["end_to_end"])

    every_tag = stack([clip] * 4)._replace(tags=torch.arange(4))
    encoded = network.encode(every_tag)
    close(encoded.memory[0], expected[f"{name}_memory"])
    close(encoded.memory[0].mean(dim=0), expected[f"{name}_clip_vector"])
    logits = network(every_tag, torch.tensor([[10, 200, 3000, END]] * 4))
    close(logits[:, 0], expected[f"{name}_first_logits"])
    close(logits[2, 1:], expected[f"{name}_forced_logits"])
    for beams, search in [(1, "greedy"), (3, "beam3")]:
        for tag, tokens in expected[name][search].items():
            tagged = stack([clip])._replace(tags=torch.tensor([int(tag)]))
            assert text(network.search(tagged, beams)) == text(tokens)


def test_a_padded_batch_matches(captioner, expected):
    padded = np.pad(synthetic.signal("b", 32000), (0, 32000))
    frames = torch.stack([torch.from_numpy(expected["a_cnn_frames"]), captioner.extractor(padded)])
    lengths = torch.tensor(expected["batch"]["memory_lengths"])
    encoded = captioner.network.encode(Clips(frames, lengths, frames[..., :0], torch.tensor([0, 0])))
    close(encoded.memory, expected["batch_memory"])
    close(encoded.clip, captioner.network.fc_proj(torch.from_numpy(expected["batch_clip_vector"])).detach())


@pytest.fixture(scope="module")
def cnn14_file(reference, tmp_path_factory):
    path = tmp_path_factory.mktemp("panns") / "Cnn14_mAP=0.431.pth"
    torch.save({"iteration": 1, "model": synthetic.weights(reference, "cnn14")}, path)
    rows = "".join(f'{index},/m/{index},"Sound {index}, loud"\n' for index in range(527))
    path.with_name("class_labels_indices.csv").write_text("index,mid,display_name\n" + rows)
    yield path
    path.unlink()


def test_cnn14_matches(reference, cnn14_file):
    expected = np.load(reference / "cnn14.expected.npz")
    network = published.load_detector(str(cnn14_file)).network
    for name in "ab":
        samples = torch.from_numpy(synthetic.signal(name, 32000))
        close(samples[::100], expected[f"{name}_wave_every100"])
        with torch.no_grad():
            frames = network(panns.log_mel(samples.numpy())[None])
        close(frames[0], expected[f"{name}_frames"])
        close(network.embed(frames)[0], expected[f"{name}_embedding"])
        close(network.tag(frames)[0], expected[f"{name}_probs"])


def test_the_detector_alone_loads_and_needs_all_its_names(folder, expected, tmp_path):
    weights = under("sed_model.", checkpoints.read_published(folder / "model.safetensors"))
    torch.save(weights, tmp_path / "pytorch_model.bin")
    (tmp_path / "classes.txt").write_text("Dog\n")
    with pytest.raises(EarwitnessError, match="has 1 class names, but the weights have 447"):
        published.load_detector(str(tmp_path))
    (tmp_path / "classes.txt").write_text((folder / "classes.txt").read_text(), "utf-8-sig", newline="\r\n")
    sed = published.load_detector(str(tmp_path))
    assert sed.config.labels[:2] == ["Accelerating, revving, vroom", "Air brake"]
    close(sed.scores(sound("b")), expected["b_sed_probs"])
    with pytest.raises(EarwitnessError, match="not a captioner"):
        published.load_captioner(str(tmp_path))


def test_a_model_of_another_family_is_left_to_other_loaders(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"architectures": ["ASTForAudioClassification"]}))
    assert published.load_detector(str(tmp_path)) is None


def test_describe_takes_the_authors_model_by_hub_id(cli, folder, expected, tmp_path):
    repository = tmp_path / f"models--{published.CAPTIONER_ID.replace('/', '--')}"
    for part in ("snapshots", "refs"):
        (repository / part).mkdir(parents=True)
    (repository / "refs" / "main").write_text("0" * 40)
    (repository / "snapshots" / ("0" * 40)).symlink_to(folder)
    synthetic.write_wav(tmp_path / "b.wav", synthetic.signal("b", 32000), 32000)
    models = ["--detector", published.CAPTIONER_ID, "--captioner", published.CAPTIONER_ID]
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    result = cli("describe", tmp_path / "b.wav", *models, "--tag", 0, "--format", "json", env=offline)
    assert result.returncode == 0, result.stderr
    timeline = json.loads(result.stdout)
    assert [caption["text"].lower() for caption in timeline["captions"]] == [
        text(expected["b"]["beam3"]["0"]) + "."
    ]
    names = (folder / "classes.txt").read_text().splitlines()
    assert "Caw" in [names[sound] for sound, _, _ in expected["b"]["sed_segments"]]
    assert ("caw", 0, 3) in [(event["label"], event["start"], event["end"]) for event in timeline["events"]]


def test_cnn14_scores_every_frame_once(cnn14_file):
    detector = runtime.load_detector(str(cnn14_file.parent))
    samples = np.pad(synthetic.signal("b", 32000)[:20000], (0, 13000))
    (frames,) = detector.detect(np.array_split(samples, 7), start=5.0)
    assert (frames.start, frames.end, frames.scores.shape) == (5.0, 5.0 + 33000 / 32000, (13, 527))
    assert detector.classes[3].label == "Sound 3, loud"
    assert frames.scores.any(axis=1).tolist() == [True] * 8 + [False] * 5
