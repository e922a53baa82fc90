import csv
import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import soundfile

from earwitness.io.machine import WEIGHTS
from earwitness.pipeline import Pipeline
from earwitness.store.inputs import find_jobs
from tests.commands import describe, identities, outputs

NAMES = ["a.flac", "a.wav", "day 2/b.WAV", "day 2/c.dat"]


def test_bad_files_cost_only_themselves(folder, tmp_path, trouble):
    shutil.copy(folder / "a.wav", folder / "poison.wav")
    (folder / "empty.wav").touch()
    for name in ("diary.mp3", "notes.txt", "README", "._a.wav"):
        (folder / name).write_text("Dear diary")
    out, table = tmp_path / "out", tmp_path / "all.csv"
    process = trouble.start(folder, "-o", out, "--format", "json,html", "--table", table, "--jobs", 1)
    lines = process.communicate()[1].splitlines()

    assert process.returncode == 1
    assert all(count in lines[0] for count in ("4 described", "3 failed", "1 not audio"))
    assert [Path(line.split(": ")[1]).name for line in lines[1:]] == ["diary.mp3", "empty.wav", "poison.wav"]
    assert "crashed" in lines[-1]
    assert set(outputs(out)) == {
        "index.html",
        *(f"{name}.{end}" for name in NAMES for end in ("json", "html")),
    }
    timelines = {name: json.loads((out / f"{name}.json").read_text()) for name in NAMES}
    expected = [
        (name, event["label"], event["start"]) for name in NAMES for event in timelines[name]["events"]
    ]
    rows = csv.DictReader(table.read_text().splitlines())
    assert [(row["source"], row["label"], float(row["start"])) for row in rows] == expected != []
    assert timelines["a.wav"] == json.loads(describe(folder / "a.wav", "--format", "json").stdout)


def test_a_killed_run_is_finished_with_nothing_redone(folder, tmp_path, trouble):
    out = tmp_path / "out"
    command = (folder, "-o", out, "--format", "json,scores", "--jobs", 2)
    trouble.hang_once_on("b.WAV")
    process = trouble.start(*command)
    trouble.hanging_process()
    trouble.wait_until(lambda: len(outputs(out)) == 6)
    process.send_signal(signal.SIGKILL)
    process.communicate(timeout=60)  # the workers share its pipe, so this waits for them to end as well
    before = identities(out)
    (out / "day 2" / ".0123456789ab.partial").write_text("half")

    result = describe(*command)
    assert (result.returncode, result.stdout) == (0, "")
    assert "3 up to date, 1 described" in result.stderr
    assert len(identities(out)) == 8
    assert before.items() <= identities(out).items()
    assert not list(out.rglob("*.partial"))


def test_only_what_a_change_affects_is_redone(folder, tmp_path, scene, monkeypatch):
    out, path, analyses, listen = tmp_path / "out", folder / "a.wav", [], Pipeline.detect
    monkeypatch.setattr(
        Pipeline, "detect", lambda *given, **named: analyses.append(1) or listen(*given, **named)
    )

    def run(*flags):
        """How many analyses it took, and the endings of what was written."""
        before = identities(out)
        analyses.clear()
        assert describe(path, "-o", out, *flags).returncode == 0
        return len(analyses), [
            Path(name).suffix for name, _ in sorted(identities(out).items() - before.items())
        ]

    assert run() == (1, [".txt"])
    assert run() == (0, [])
    os.utime(path, (1e9, 1e9))
    assert run() == (0, [])
    assert run("--format", "text,csv") == (0, [".csv"])
    assert run("--format", "text,csv", "--detail") == (0, [".txt"])
    (out / "a.wav.csv").unlink()
    assert run("--format", "csv") == (0, [".csv"])
    assert run("--format", "csv,scores") == (1, [".tsv"])
    assert run("--force") == (1, [".txt"])
    assert run("--sensitivity", 0.6) == (1, [".txt"])
    assert run("--sensitivity", 0.6, "--format", "csv") == (0, [".csv"])
    soundfile.write(path, scene[80000:0:-1], 16000)  # the same size and time, but other audio
    os.utime(path, (1e9, 1e9))
    assert run("--sensitivity", 0.6) == (1, [".txt"])


def test_a_model_goes_by_its_contents(folder, tmp_path):
    def said(model):
        return describe(folder / "a.flac", "-o", tmp_path / "out", "--detector", model).stderr

    model = shutil.copytree(WEIGHTS, tmp_path / "model")
    assert "1 described" in said(model)
    model = model.rename(tmp_path / "moved")
    (model / "MODEL_CARD.md").write_text("Reworded.")
    assert "1 up to date" in said(model)
    with (model / "detector.json").open("a") as description:
        description.write("\n")
    assert "1 described" in said(model)


def test_a_wrong_setting_ends_the_run_once(folder, tmp_path):
    result = describe(folder, "-o", tmp_path / "out", "--only", "unicorn", "--jobs", 1)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "unicorn" in result.stderr


@pytest.mark.parametrize(
    ("files", "given", "names"),
    [
        (["x/a.wav", "x/y/a.MP3", "x/.z/a.wav", "x/a.jpg", "x/a.wav.json"], ["x"], ["a.wav", "y/a.MP3"]),
        (["x/a.wav", "y/b.wav"], ["x", "y/b.wav", "x/../x/a.wav"], ["a.wav", "b.wav"]),
        (["x/a.wav", "y/a.wav"], ["x", "y"], ["x/a.wav", "y/a.wav"]),
        (["x/a.wav.json", "x/a.wav.TextGrid", "x/settings.json"], ["x"], ["a.wav.json"]),
    ],
)
def test_what_is_found_and_what_it_is_called(tmp_path, files, given, names):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).touch()
    (tmp_path / "x" / "loop").symlink_to(tmp_path / "x")
    os.mkfifo(tmp_path / "x" / "pipe.wav")
    failures = []
    assert [job.name.as_posix() for job in find_jobs([tmp_path / name for name in given], failures)] == names
    assert failures == []
