import numpy as np
import pytest

from tests import synthetic

torch = pytest.importorskip("torch")

from earwitness.audio.pieces import Samples
from earwitness.networks import checkpoints
from earwitness.ontology.taxonomy import read_taxonomy
from earwitness.papers.multiact.features import SlowFastFeatures
from earwitness.papers.multiact.slowfast import SAMPLE_RATE, WINDOW_SAMPLES

WINDOWS = {"a": ("a", 0, WINDOW_SAMPLES), "b": ("b", 12_000, WINDOW_SAMPLES), "short": ("a", 24_000, 12_000)}


@pytest.fixture(scope="module")
def source(reference, tmp_path_factory):
    path = tmp_path_factory.mktemp("published") / "SLOWFAST_EPIC_SOUNDS.pyth"
    torch.save(
        {"epoch": 30, "model_state": synthetic.weights(reference, "slowfast"), "cfg": "TRAIN: {}"}, path
    )
    source = SlowFastFeatures(read_taxonomy())
    checkpoints.fill(source.network, checkpoints.read_published(path), path)
    return source


@pytest.mark.parametrize("name", WINDOWS)
def test_computes_what_the_authors_code_does(source, reference, name):
    expected = np.load(reference / "slowfast.expected.npz")
    signal, first, length = WINDOWS[name]
    model, found = source.network, {}

    def record(stage):
        def hook(_module, _inputs, maps):
            found[f"{stage}_slow_mean"], found[f"{stage}_fast_mean"] = (x[0].mean((1, 2)) for x in maps)
            found["slow_map_first8"], found["fast_map_first8"] = (x[0, :8] for x in maps)

        return model.get_submodule(stage).register_forward_hook(hook)

    hooks = [record(f"s{number}") for number in range(1, 6)]
    logmel = model.logmel(torch.from_numpy(synthetic.signal(signal, SAMPLE_RATE)[first : first + length]))
    found["features"] = model(logmel[None])[0]
    found["logits"] = model.head(found["features"])
    for hook in hooks:
        hook.remove()
    np.testing.assert_allclose(logmel, expected[f"{name}_logmel"], atol=1e-2)
    assert len(found) == 14
    for key, values in found.items():
        np.testing.assert_allclose(values, expected[f"{name}_{key}"], atol=1e-3, err_msg=key)


def test_long_audio_gives_one_window_every_200_ms(source):
    samples = synthetic.signal("b", SAMPLE_RATE)[: WINDOW_SAMPLES + 2 * 4800]
    audio = Samples(samples, SAMPLE_RATE)
    track = source.track(source.extract(audio), audio)
    assert track.values.shape == (3, 2304)
    assert track.to_seconds(2) == pytest.approx(1.4)
    third = source.network(source.network.logmel(torch.from_numpy(samples[9600:]))[None])[0]
    assert torch.cosine_similarity(track.values[2], third, 0) > 0.9999
    assert (track.values[2] - third).norm() < (track.values[1] - third).norm() / 3
