"""The recipes through the command line, on tables laid out as AudioSet's, AudioCaps' and Clotho's."""

import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import islice, product

import numpy as np
import pytest
from typer.testing import CliRunner

from tests import synthetic

torch = pytest.importorskip("torch")

from earwitness.captioning.beam_search import END
from earwitness.captioning.temporal import SCORE_STEPS, OnnxCaptioner, spell
from earwitness.cli import app
from earwitness.errors import EarwitnessError
from earwitness.networks import features
from earwitness.papers import stand_ins
from earwitness.papers.xie2023.captioner import NO_TAG, CaptioningModel, Clips, Shape, TemporalCaptioner
from earwitness.papers.xie2023.sed import BuiltInSed
from earwitness.papers.xie2023.training import captioner_recipe, presets, sed_recipe
from earwitness.papers.xie2023.training.small import ScoreSimulator, inherit
from earwitness.training.recordings import Excerpt, Recordings

BEEP, HISS = "/m/02fs_r", "/m/07rjwbb"
SCENES = {
    "A beep, followed by a hiss.": [(BEEP, 0, 1), (HISS, 1.3, 2.3)],
    "A hiss, then a beep.": [(HISS, 0, 1), (BEEP, 1.3, 2.3)],
    "Something beeps": [(BEEP, 0.3, 2)],
    "Steam hisses": [(HISS, 0.3, 2)],
}


@pytest.fixture(autouse=True)
def narrow(monkeypatch):
    monkeypatch.setattr(
        presets, "SMALL_CAPTIONER", replace(presets.SMALL_CAPTIONER, width=64, peak_rate=5e-3)
    )


def train(*arguments):
    result = CliRunner().invoke(app, ["train", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Eight good clips, one that was not downloaded, and one that is no audio."""
    folder, rng = tmp_path_factory.mktemp("corpus"), np.random.default_rng(0)
    strong, weak = ["segment_id\tstart_time_seconds\tend_time_seconds\tlabel"], []
    captions = ["audiocap_id,youtube_id,start_time,caption"]
    for index, (caption, events) in enumerate(islice([*SCENES.items()] * 3, 10)):
        name, seconds = f"-video{index:05}", np.arange(40000) / 16000
        sounds = {BEEP: np.sin(2 * np.pi * 900 * seconds), HISS: rng.uniform(-1, 1, len(seconds))}
        samples = sum(
            0.3 * sounds[label] * (start <= seconds) * (seconds < end) for label, start, end in events
        )
        if index < 8:
            synthetic.write_wav(folder / "audio" / "part" / f"Y{name}.wav", samples, 16000)
        strong += [f"{name}_30000\t{start}\t{end}\t{label}" for label, start, end in events]
        weak.append(f'{name}, 30.000, 40.000, "{",".join(label for label, _, _ in events)},/m/09x0r"')
        captions.append(f'{index},{name},30,"{caption}"')
    (folder / "audio" / "Y-video00008.wav").write_text("Video unavailable")
    weak[:0] = ["# Segments csv", "# num_ytids=10", "# YTID, start_seconds, end_seconds, positive_labels"]
    tables = {"strong.tsv": strong, "weak.csv": weak, "captions.csv": captions}
    for name, lines in (tables | {"names.tsv": [f"{BEEP}\tBeep, bleep", f"{HISS}\tHiss"]}).items():
        (folder / name).write_text("\n".join(lines) + "\n")
    return folder


def small(corpus, output):
    return ["--audio", corpus / "audio", "--cache", corpus / "cache", "--preset", "small", "-o", output]


@pytest.fixture(scope="module")
def sed(corpus):
    tables = [corpus / "strong.tsv", "--weak", corpus / "weak.csv", "--names", corpus / "names.tsv"]
    sizes = ["--epochs", 2, "--steps", 30, "--batch-size", 4]
    result = train("sed", *tables, "--test", corpus / "strong.tsv", *sizes, *small(corpus, corpus / "sed"))
    assert "left out 2 of 10 clips" in result.stderr
    assert float(dict(line.split("\t") for line in result.stdout.splitlines())["mauc"]) > 0.9
    return corpus / "sed"


def captioner_arguments(corpus, output):
    table = corpus / "captions.csv"
    return [
        "captioner",
        table,
        "--validation",
        table,
        "--test",
        table,
        "--batch-size",
        2,
        *small(corpus, output),
    ]


def test_trained_models_describe_a_recording(cli, corpus, sed, tmp_path):
    arguments = [*captioner_arguments(corpus, tmp_path), "--sed", sed, "--epochs", 15]
    report = train(*arguments).stdout
    scores = json.loads((tmp_path / "scores.json").read_text())["test"]
    assert scores["temp-tag"]["cider_d"] > scores["constant"]["cider_d"]
    assert scores["temp-tag"]["f1_temp"] > scores["constant"]["f1_temp"] == pytest.approx(2 / 3)

    again = train(*arguments)
    assert again.stdout == report
    assert "trained already" in again.stderr
    with pytest.raises(EarwitnessError, match="holds a model of other data or settings"):
        train(*arguments, "--seed", 1)

    recording = corpus / "audio" / "part" / "Y-video00001.wav"
    result = cli(
        "describe", recording, "--detector", sed, "--captioner", tmp_path / "average", "--format", "json"
    )
    timeline = json.loads(result.stdout)
    assert [(event["label"], event["audioset_id"]) for event in timeline["events"]] == [
        ("hiss", HISS),
        ("beep", BEEP),
    ]
    assert timeline["events"][1]["start"] == pytest.approx(1.3, abs=0.25)
    assert [caption["text"] for caption in timeline["captions"]] == ["A hiss then a beep."]


def test_a_small_captioner_hears_a_pipe_and_writes_the_same_in_onnx(corpus, tmp_path):
    train(*captioner_arguments(corpus, tmp_path), "--epochs", 12)
    assert json.loads((tmp_path / "scores.json").read_text())["test"]["temp-tag-oracle"]["true_tag"] == 1
    recording = corpus / "audio" / "part" / "Y-video00003.wav"
    command = [sys.executable, "-m", "earwitness", "describe", "-", "--captioner", tmp_path]
    piped = subprocess.run(command, input=recording.read_bytes(), capture_output=True, check=True)
    assert b"Steam hisses." in piped.stdout

    model, exported, written = (
        CaptioningModel.load(tmp_path / "onnx"),
        OnnxCaptioner(tmp_path / "onnx"),
        set(),
    )
    for path, tag in product(sorted(recording.parent.iterdir())[:4], range(4)):
        sound = features.Sound("", Excerpt(path).load)
        written.add(text := spell(exported.search(sound.frames(model.extractor).numpy(), tag), model.words))
        assert text == model.caption(sound, tag)
    assert len(written) >= 4


def test_probabilities_can_come_from_a_detector_of_ones_own(corpus, sed, tmp_path):
    train(*captioner_arguments(corpus, tmp_path), "--variant", "attn-prob", "--sed", sed, "--epochs", 1)
    assert json.loads((tmp_path / "model.json").read_text())["config"]["shape"]["classes"] == 2


@pytest.mark.parametrize(("dog", "tag"), [((0, 0), 0), ((10, 30), 1), ((70, 90), 2)])
def test_the_built_in_detector_gives_the_tag(dog, tag):
    extractor, scores = stand_ins.scores(["dog", "siren"]), torch.zeros(125, 2)
    scores[slice(*dog), 0] = scores[:50, 1] = 0.95
    assert BuiltInSed(extractor).tag(features.Sound("", None).with_frames(extractor.name, scores)) == tag


def test_scores_are_read_by_name_so_that_a_model_outlives_the_detector():
    samples = np.sin(np.arange(16000, dtype=np.float32) / 3)
    everything, chosen = stand_ins.scores(), stand_ins.scores(["dropped since", "beep"])
    assert not chosen(samples)[:, 0].any()
    assert chosen(samples)[:, 1].equal(everything(samples)[:, everything.labels.index("beep")])


def test_simulated_scores_keep_a_captions_order_and_a_donors_confusions():
    labels, rng = ["dog", "siren", "cough", "rain"], np.random.default_rng(0)
    donor = np.tile(np.float32([0.9, 0, 0.4, 0.9]), (SCORE_STEPS, 1))
    simulator = ScoreSimulator(labels, [(donor, ["a dog barks as rain falls"])] * 5)
    mean = np.mean([simulator.scores("A siren wails, followed by a dog barking", rng) for _ in range(300)], 0)
    first, last = (dict(zip(labels, mean[step], strict=True)) for step in (0, -1))
    assert first["siren"] > 2 * last["siren"]
    assert last["dog"] > 2 * first["dog"]
    assert last["cough"] > 2 * first["cough"]
    assert last["rain"] == pytest.approx(first["rain"])


@pytest.mark.parametrize("variant", ["baseline", "cat-prob"])
def test_a_variant_starts_as_the_pretrained_network_without_a_tag(variant):
    shape = Shape(words=9, frame_width=5, classes=5, width=8, layers=1)
    pretrained, network = TemporalCaptioner(shape).eval(), TemporalCaptioner(replace(shape, variant=variant))
    inherit(network.eval(), pretrained)
    clips = Clips(torch.rand(1, 4, 5), torch.tensor([4]), torch.rand(1, 4, 5), torch.tensor([NO_TAG]))
    words = torch.tensor([[7, 8, END]])
    torch.testing.assert_close(network(clips, words), pretrained(clips, words))


def test_one_command_compares_the_four_variants(data, tmp_path):
    folder = tmp_path / "data"

    def excerpt(name, keep, count):
        header, *rows = (data / name).read_text(encoding="utf-8").splitlines()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("\n".join([header, *islice(filter(keep, rows), count)]), encoding="utf-8")
        return [row.split(",") for row in islice(filter(keep, rows), count)]

    splits = {}
    for row in (data / "wild/manifest.csv").read_text().splitlines():
        if row.startswith("audiocaps"):
            splits.setdefault(row.split(",")[3], []).append(row)
    wanted = {row for rows in splits.values() for row in rows[:2]}
    names = {row[2] for row in excerpt("wild/manifest.csv", wanted.__contains__, 6)}
    excerpt("generated/manifest.csv", bool, 12)
    excerpt("clotho/development.csv", bool, 4)
    for split in ("train", "val", "test"):
        excerpt(f"audiocaps/{split}.csv", lambda row: row.split(",")[1] in names, 200)
    for name in ("audioset", "generated/audio", "wild/audiocaps", "wild/events.tsv"):
        (folder / name).symlink_to(data / name)

    report = train("compare-captioners", "--data", folder, "--epochs", 1, "--seeds", 2, "-o", tmp_path).stdout
    assert report.startswith("audiocaps (2 clips)")
    systems = ["constant", "baseline", "cat-prob", "attn-prob", "temp-tag", "temp-tag-oracle"]
    assert [line.split()[1] for line in report.splitlines()[4:10]] == systems
    runs = [json.loads((tmp_path / f"seed-{seed}" / "scores.json").read_text()) for seed in (0, 1)]
    for system, line in zip(systems, report.splitlines()[4:10], strict=True):
        rouge = [100 * run["audiocaps"][system]["rouge_l"] for run in runs]
        spread = f" ± {np.std(rouge, ddof=1):.1f}" if rouge[0] != rouge[1] else ""
        assert f"| {np.mean(rouge):.1f}{spread} |" in line


@pytest.mark.parametrize(
    ("asked", "start", "files"),
    [
        ("Yabcdefghij", 30, ["YYabcdefghij.wav", "Yabcdefghijk.wav"]),
        ("-bcdefghijk", 30, ["Y-bcdefghijk_30.000_40.000.flac", "Y-bcdefghijk_300.000_310.000.flac"]),
        ("abcdefghijk", 0, ["abcdefghijk_0_10000.wav", "abcdefghijk_10000_20000.wav"]),
        (" Rain 1.5.wav", None, ["x/ Rain 1.5.FLAC", "Rain 1.wav", "Rain 1.5.txt"]),
        ("door.wav", None, ["validation/door.wav", "development/door.wav"]),
        ("b\\1.wav", None, ["b/1.wav", "a/1.wav"]),
    ],
)
def test_recordings_are_found_under_their_usual_names(tmp_path, asked, start, files):
    for size, name in enumerate(files):
        synthetic.write_wav(tmp_path / name, np.zeros(size), 8000)
    found = Recordings(tmp_path).clip(asked, start, tmp_path / "clotho_captions_validation.csv")
    assert found.path == tmp_path / files[0]


def test_two_recordings_of_one_name_are_refused_and_a_whole_video_is_cut(tmp_path):
    for seconds, name in [(1, "a/1.wav"), (2, "b/1.wav"), (25, "abcdefghijk.wav")]:
        synthetic.write_wav(tmp_path / name, np.zeros(8000 * seconds), 8000)
    recordings, table = Recordings(tmp_path), tmp_path / "t.csv"
    with pytest.raises(EarwitnessError, match="may be"):
        recordings.clip("1.wav", None, table)
    assert len(recordings.clip("abcdefghijk", 20, table).load(8000)) == 5 * 8000


def test_the_papers_rates_and_smoothing():
    rates = [presets.CaptionerRecipe().rate(done) for done in (0.1, 0.2, 0.6, 1)]
    assert rates == pytest.approx([2.5e-4, 5e-4, (5e-4 * 2e-6) ** 0.5, 2e-6])
    logs = torch.tensor([0.1, 0.2, 0.3, 0.4]).log()
    loss = captioner_recipe.smoothed_loss(logs.expand(1, 2, 4), torch.tensor([[3, 0]]))
    assert loss.item() == pytest.approx(-(0.9 * logs[3] + 0.1 / 3 * logs[:3].sum()).item())


def test_a_rare_class_is_drawn_as_often_as_a_common_one():
    clips = [sed_recipe.Labelled(None, (label,)) for label in ["rare", *["common"] * 99]]
    batch = next(sed_recipe.balanced_batches(clips, 1000, np.random.default_rng(0)))
    assert Counter(clip.labels for clip in batch)["rare",] == pytest.approx(500, abs=60)
