import json
import shutil

import pytest
from typer.testing import CliRunner

torch = pytest.importorskip("torch")

from earwitness.cli import app
from earwitness.errors import EarwitnessError
from earwitness.formats.multiact import events_of, read_split
from earwitness.loading import load_hierarchy
from earwitness.metrics.classes import activity_error_rate
from earwitness.ontology.taxonomy import read_taxonomy
from earwitness.papers.multiact import corpus, experiment, runtime, task
from earwitness.papers.multiact.captioning import cue, untrained_bart
from earwitness.papers.multiact.corpus import PRESETS
from earwitness.papers.multiact.features import EncoderFeatures, FeatureTrack
from earwitness.papers.multiact.slowfast import SlowFast
from earwitness.timeline import Subactivity
from earwitness.training import loop


@pytest.fixture(scope="module", autouse=True)
def no_plots():
    """Drawing a loss plot takes longer than training these models does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "_write_history", lambda *_: None)
        yield


def train(words, data, output, *more):
    arguments = [
        "train",
        "multiact",
        *words.split(),
        "--preset",
        "small",
        "--data",
        data,
        "-o",
        output,
        *more,
    ]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def workshop(make_workshop, tmp_path_factory):
    return make_workshop(
        tmp_path_factory.mktemp("data") / "workshop", 60, train=6, validation=1, evaluation=1
    )


@pytest.fixture(scope="module")
def tones(make_workshop, tmp_path_factory):
    return make_workshop(tmp_path_factory.mktemp("data") / "tones", 2, audio=True, train=2, validation=1)


@pytest.fixture(scope="module")
def trained(workshop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "shed"
    train("subactivity-detector sequence --features events --folds 1 --epochs 24", workshop, folder)
    train("atten --features events --folds 1", workshop, folder)
    return folder


def test_describe_uses_a_trained_folder(cli, workshop, trained, tmp_path):
    truth = read_split(workshop / "evaluation")
    rows = [f"shed.wav\t{e.start}\t{e.end}\t{e.label}\n" for e in events_of(truth)]
    (tmp_path / "events.tsv").write_text("filename\tonset\toffset\tevent_label\n" + "".join(rows))
    done = cli("describe", "--events", tmp_path / "events.tsv", "--hierarchy", trained, "--format", "json")
    assert done.returncode == 0, done.stderr
    timeline = json.loads(done.stdout)
    steps = [step for activity in truth for step in activity.subactivities]
    assert [step["label"] for step in timeline["subactivities"]] == [step.label for step in steps]
    assert [step["start"] for step in timeline["subactivities"]] == pytest.approx(
        [s.start for s in steps], abs=15
    )
    assert [activity["label"] for activity in timeline["activities"]] == [a.label for a in truth]
    assert timeline["activities"][0]["caption"].startswith("During the")
    assert timeline["models"]["hierarchy"] == "shed"


@pytest.mark.parametrize("only", ["sequence-2", "atten"])
def test_any_one_model_of_steps_makes_a_hierarchy(workshop, trained, tmp_path, only):
    others = {"subactivity-detector", "sequence-2", "atten"} - {only}
    shutil.copytree(trained, tmp_path / "one", ignore=lambda *_: others)
    truth = read_split(workshop / "evaluation")
    hierarchy = load_hierarchy(tmp_path / "one")
    late = [e.model_copy(update={"start": e.start + 500, "end": e.end + 500}) for e in events_of(truth)]
    found = hierarchy.build(late, truth[-1].end + 500, start=500)
    order = [step.label for activity in truth for step in activity.subactivities]
    assert activity_error_rate([order], [[step.label for step in found.subactivities]]) <= 1 / len(order)
    assert found.subactivities[0].start == 500
    assert hierarchy.build([], 300).subactivities == []


def test_tables_print_every_model_and_resume(tones, tmp_path, monkeypatch):
    for target in ("caption", "summary"):
        monkeypatch.setitem(PRESETS["small"][target], "most_tokens", 6)
    words = "tables --folds 1 --epochs 1"
    first = train(words, tones, tmp_path, "--audio", tones).stdout
    for row in (
        "| sub-activity | CrossAtten",
        "| ActionFormer",
        "| Conformer-CTC",
        "| hierarchical, predicted cue",
    ):
        for heard in ("| recorded audio, encoder |", "| annotated events |"):
            assert any(row in line and heard in line for line in first.splitlines())
    assert "| validation | activity | class shares | no input | 50.0 |" in first
    assert "the paper: real audio" not in first  # Its figures are for MultiAct's labels.
    assert (tmp_path / "tables.md").read_text().strip() == first.strip()
    monkeypatch.setattr(loop, "fit", None)
    assert train(words, tones, tmp_path, "--audio", tones).stdout == first


def test_the_epoch_kept_is_the_best_over_all_folds_and_evaluation_is_never_read(tmp_path):
    merits = {"a": [0.9, 0.6, 0.0], "b": [0.1, 0.6, 0.0], "v": [0.0, 0.3, 0.8]}
    learnt_from = []

    class Counting(task.Task):
        """Its one weight counts the epochs."""

        def build(self, saved):
            return torch.nn.ParameterList([torch.zeros(())])

        def stages(self, recordings):
            learnt_from.append("".join(recording.name for recording in recordings))
            yield task.Stage(
                optimiser=torch.optim.SGD(self.model.parameters(), 1),
                examples=[None],
                batch_size=1,
                loss=lambda batch, rng: -self.model[0],
                validation_score=lambda scores: scores["validation_score"],
            )

        def measure(self, recordings):
            (recording,) = recordings
            return {"validation_score": merits[recording.name][int(self.model[0]) - 1]}

    splits = {"a": "train", "b": "train", "v": "validation", "e": "evaluation"}
    recordings = [corpus.Recording(name, split, []) for name, split in splits.items()]
    counting = Counting.model_construct(epochs=3, batch=1, rate=1, evaluations=3)
    options = corpus.Options(data=tmp_path, output=tmp_path, cache=tmp_path, features="events", device="cpu")
    experiment.CrossValidation(counting, "x", options).train(recordings, tmp_path)
    assert (int(counting.model[0].item()), counting.validation_score) == (2, pytest.approx(0.5))
    assert learnt_from == ["bv", "av", "ab"]


def test_recorded_audio_is_heard_once_and_the_model_listens_in_describe(tones, tmp_path, monkeypatch):
    said = train("event-classifier --folds 1", tones, tmp_path, "--audio", tones / "media").stdout
    heading, _, figures = said.partition(": event.top_1 ")
    assert heading == "event-classifier, validation, from recorded audio, encoder"
    assert float(figures.split(",")[0]) > 60  # Chance is 25.
    with monkeypatch.context() as patch:
        patch.setattr(EncoderFeatures, "extract", None)
        train("crossatten --folds 1", tones, tmp_path, "--audio", tones / "media")
    monkeypatch.setattr(runtime, "CLASSIFIER_WINDOW_SECONDS", 2)
    truth, hierarchy = read_split(tones / "validation"), load_hierarchy(tmp_path)
    found = hierarchy.build(events_of(truth), truth[-1].end, tones / "media/validation/validation0.WAV")
    order = [step.label for activity in truth for step in activity.subactivities]
    assert [step.label for step in found.subactivities] == order
    with pytest.raises(EarwitnessError, match="needs a file"):
        hierarchy.build([], 10, None)


def test_a_slowfast_checkpoint_travels_with_the_folder(make_workshop, tmp_path):
    data = make_workshop(tmp_path / "data", 0.3, audio=True, train=1)
    torch.save({"model_state": SlowFast().state_dict()}, checkpoint := tmp_path / "asf.pyth")
    train("atten --epochs 1", data, tmp_path / "out", "--audio", data, "--slowfast", checkpoint)
    checkpoint.unlink()
    truth = read_split(data / "train")
    found = load_hierarchy(tmp_path / "out").build(
        events_of(truth), truth[-1].end, data / "media/train/train0.WAV"
    )
    assert [(step.start, step.end) for step in found.subactivities] == [(0, round(truth[-1].end, 3))]


def test_a_pretrained_bart_travels_with_the_folder(make_workshop, tmp_path, monkeypatch):
    from transformers import PreTrainedTokenizerFast

    bart, tokenizer = untrained_bart({"width": 8, "layers": 1, "heads": 2}, ["Zebra"])
    bart.final_logits_bias[0, 4] = 50  # It can say nothing else.
    bart.save_pretrained(tmp_path / "bart")
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path / "bart")
    data = make_workshop(tmp_path / "data", 2, audio=True, train=1)
    monkeypatch.setitem(PRESETS["small"]["summary"], "most_tokens", 5)
    words = "atten summary --features scores --cue none --epochs 1"
    train(words, data, tmp_path / "out", "--audio", data, "--bart", tmp_path / "bart")
    shutil.rmtree(tmp_path / "bart")
    truth, audio = read_split(data / "train"), data / "media/train/train0.WAV"
    found = load_hierarchy(tmp_path / "out").build(events_of(truth), truth[-1].end, audio)
    assert found.activities[0].summary.startswith("Zebra Zebra")


def test_refusals_name_the_cause(workshop, tones, trained, tmp_path):
    (tmp_path / "text.pyth").write_text("not a checkpoint")
    for data, output, more, cause in [
        (workshop, tmp_path, [], "no clips to render audio from: give --audio"),
        (workshop, tmp_path, ["--audio", tones / "media"], "no recording is named train2 or train3"),
        (tones, tmp_path, ["--features", "slowfast"], "--slowfast"),
        (tones, tmp_path, ["--slowfast", tmp_path / "text.pyth"], "text.pyth: not a checkpoint"),
        (tones, trained, ["--audio", tones / "media"], "other features or labels"),
        (tones / "media", tmp_path, [], "hierarchical.json"),
    ]:
        with pytest.raises(EarwitnessError, match=cause):
            train("atten", data, output, *more)


@pytest.mark.parametrize("change", ["--epochs 2", "--seed 1", "--folds 2"])
def test_a_finished_model_is_not_replaced_by_one_of_other_settings(workshop, trained, change):
    files = {path: path.read_bytes() for path in (trained / "atten").rglob("*") if path.is_file()}
    with pytest.raises(EarwitnessError, match="atten: holds a model of other data or settings"):
        train(f"atten --features events --folds 1 {change}", workshop, trained)
    assert "trained already" in train("atten --features events --folds 1", workshop, trained).stderr
    assert {path: path.read_bytes() for path in files} == files


def test_a_model_of_rendered_audio_outlives_its_cache(data, make_workshop, tmp_path):
    workshop = make_workshop(tmp_path / "data", 2, train=1)
    for name in ("clips", "audioset"):
        (workshop / name).symlink_to(data / name)
    words = "atten --features scores --folds 1 --epochs 1"
    assert "rendering" in train(words, workshop, tmp_path / "out").stderr
    shutil.rmtree(tmp_path / "out" / "cache")
    assert "trained already" in train(words, workshop, tmp_path / "out").stderr


def test_a_span_takes_every_window_that_overlaps_it():
    track = FeatureTrack(torch.arange(50.0)[:, None], window=2.0)
    assert track.span(3.0, 3.5)[[0, -1], 0].tolist() == [6, 17]
    assert track.span(100, 101).tolist() == [[49]]
    assert track.pooled(5).to_seconds(1) == pytest.approx(track.to_seconds(7))


def test_the_cue_follows_the_released_template():
    kitchen = read_taxonomy()
    labels = ["CutChop", "CutChop", *kitchen.names("subactivities")[4:10]]
    found = "Cook", [Subactivity(label=label, start=0, end=1) for label in labels], []
    parts = cue(kitchen, "subactivities", found).split(", ")
    links = ["During the cooking", "first", "then", "next", "after that", "and then", "then", "and finally"]
    assert all(part.startswith(link) for part, link in zip(parts, links, strict=True))
    assert cue(kitchen, "activities", found) == "During the cooking phase."
