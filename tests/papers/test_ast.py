import json
import shutil

import numpy as np
import pytest

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

from earwitness.detection.segment import segment
from earwitness.errors import EarwitnessError
from earwitness.ontology.audioset import ONTOLOGY_TABLE, audioset_classes
from earwitness.papers.runtime import AstTagger, load_ast

NAMES = ["Animal", "Dog", "Didgeridoo", "Inside, small room", "my own class"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The real architecture, tiny and untrained, with a head that always favours the first two classes."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.ASTConfig(
        max_length=256, id2label=dict(enumerate(NAMES)), initializer_range=0.1, **sizes
    )
    model = transformers.ASTForAudioClassification(config).eval()
    model.classifier.dense.bias.data = torch.tensor([3.0, 3, -6, 3, -6])
    folder = tmp_path_factory.mktemp("ast")
    model.save_pretrained(folder)
    transformers.ASTFeatureExtractor(max_length=256).save_pretrained(folder)
    return folder


@pytest.fixture
def burst():
    """4.5 s, silent but for noise from 1.2 to 3.2 s."""
    samples = np.zeros(72000, np.float32)
    samples[19200:51200] = np.random.default_rng(0).normal(0, 0.1, 32000)
    return samples


def test_scores_are_those_of_transformers_on_the_window(tiny, burst):
    from transformers import ASTFeatureExtractor, ASTForAudioClassification, pipeline

    extractor, model = (
        ASTFeatureExtractor.from_pretrained(tiny),
        ASTForAudioClassification.from_pretrained(tiny),
    )
    tagger, window = AstTagger("tiny", extractor, model.requires_grad_(False)), burst[23040:53760]
    tags = pipeline("audio-classification", str(tiny), device="cpu")(window, function_to_apply="sigmoid")
    scores = {tag["label"]: tag["score"] for tag in tags}
    assert tagger.tag(window) == pytest.approx([scores[name] for name in NAMES], abs=1e-5)


def test_the_most_specific_class_becomes_an_event_under_its_plain_label(tiny, burst):
    detector = load_ast(str(tiny))
    events = [
        event for heard in segment(detector.detect([burst]), detector.classes) for event in heard.closed
    ]
    assert [(e.label, e.audioset_id, e.start, e.end) for e in events] == [("dog", "/m/0bt9lr", 1.2, 3.2)]
    assert [sound.label for sound in detector.classes][2::2] == ["didgeridoo", "my own class"]
    assert len(detector.classes) == len(NAMES)


def test_code_that_comes_with_a_model_is_not_run(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(EarwitnessError, match="custom model, not an AST"):
        load_ast(str(folder))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("damaged", ["config.json", "preprocessor_config.json", "model.safetensors"])
def test_a_damaged_folder_gets_one_line(tiny, tmp_path, damaged):
    folder = shutil.copytree(tiny, tmp_path / "model")
    (folder / damaged).write_text("nonsense")
    with pytest.raises(EarwitnessError, match=r"model: cannot load this detector: [^\n]+$"):
        load_ast(str(folder))


def test_every_audioset_class_has_a_label_of_its_own():
    ids = sorted({line.split(",")[0] for line in ONTOLOGY_TABLE.read_text(encoding="utf-8").splitlines()[1:]})
    assert len({sound.label for sound in audioset_classes(ids, 0.1, 0.2)}) == len(ids) == 662
