"""The app's server, through HTTP: who may use it, what it serves, and what it keeps."""

import io
import json
import shutil
import socket
import threading
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import soundfile

import earwitness
from earwitness.audio.decode import load
from earwitness.formats import FORMATS
from earwitness.timeline import Event
from tests.app.running import App
from tests.commands import run

NAME = "<b>é & a.wav"


def described(path, example, *events):
    soundfile.write(path, load(example, end=4 + len(path.name) / 100), 16000)
    earwitness.describe(path, events=events).save(f"{path}.json")


def change(before, after):
    sides = ({kind: [each.model_dump() for each in side[kind]] for kind in side} for side in (before, after))
    return json.dumps(dict(zip(("before", "after"), sides, strict=True))).encode()


def rejecting(event):
    return change({"events": [event]}, {"rejected": [event]})


@pytest.fixture(scope="module")
def app(tmp_path_factory, example):
    outside = tmp_path_factory.mktemp("outside")
    (folder := outside / "folder").mkdir()
    described(
        folder / NAME, example, Event(label="<script>", start=1, end=2), Event(label="dog", start=3, end=4)
    )
    described(outside / "secret.wav", example, Event(label="cat", start=1, end=2))
    described(outside / "other secret.wav", example, Event(label="owl", start=1, end=2))
    (folder / "linked").symlink_to(outside)
    (folder / "secret.wav.json").symlink_to(outside / "secret.wav.json")
    (folder / "other secret.wav").symlink_to(outside / "other secret.wav")
    shutil.copy(outside / "other secret.wav.json", folder)
    with App(folder) as running:
        running.folder = folder
        yield running


def test_only_its_own_address_is_answered(app):
    parts = urlsplit(app.address)
    root, other = f"http://{parts.netloc}/", f"127.0.0.1:{parts.port + 1}"
    assert parts.hostname == "127.0.0.1" and len(parts.path) > 30
    for address in (root, f"{root}status", f"{app.address[:-2]}/", f"{root}x{parts.path}", f"{root}%C3%A9/"):
        assert app.send(address)[0] == app.send(address, b"")[0] == 403
    for headers in (
        {"Host": "example.org"},
        {"Host": other},
        {"Origin": f"http://{other}"},
        {"Origin": "null"},
    ):
        assert app.send(app.address, headers=headers)[0] == 403
    assert app.send(app.address, headers={"Origin": root[:-1]})[0] == 200


def test_nothing_outside_the_folder_is_served(app):
    assert b"cat" not in app.ask("search", q="animal", format="csv")
    for name in ("secret.wav", "../secret.wav", "linked/secret.wav", str(app.folder.parent / "secret.wav")):
        app.ask("export", name=name, format="json", status=400)
    assert b"not in this folder" in app.ask("clip", name="other secret.wav", start=0, end=1, status=400)
    assert b"audio/mpeg" not in app.ask("export", name="other secret.wav", format="html")


def test_names_and_labels_stay_text(app):
    pages = [app.ask(""), app.ask("search", q="<script>"), app.ask("counts"), app.ask("recording", name=NAME)]
    assert all(b"&lt;script&gt;" in page or b"\\u003cscript" in page for page in pages)
    assert not any(b"<b>\xc3\xa9" in page or page.count(b"<script>") > 1 for page in pages)


def test_it_gives_what_the_commands_give(app):
    saved = app.folder / f"{NAME}.json"
    assert app.ask("search", q="dog", format="csv").decode() == run("find", "dog", saved, "-f", "csv").stdout
    for format in FORMATS.keys() - {"scores"}:
        exported = app.ask("export", name=NAME, format=format).decode()
        assert "dog" in exported.lower() and (str(app.folder) not in exported or format == "raven"), format
    assert app.ask("export", name=NAME, format="csv").decode() == run("describe", saved, "-f", "csv").stdout
    assert b"No sound is called" in app.ask("search", q="xyzzy")
    assert soundfile.info(io.BytesIO(app.ask("clip", name=NAME, start=1, end=1.5))).duration == 0.5
    for path, fields in (("clip", {"start": "nan", "end": 1}), ("export", {"format": "x"}), ("tile", {})):
        assert b"\n" not in app.ask(path, name=NAME, status=400, **fields)


def test_an_upload_replaces_nothing_and_must_be_a_recording(app, example):
    before, sound = (app.folder / NAME).read_bytes(), example.read_bytes()
    for name, body in (
        ("a.json", sound),
        (".a.wav", sound),
        ("notes.wav", b"Dear diary"),
        ("a\0.wav", sound),
    ):
        app.ask("upload", body[:9000], "PUT", name=name, status=400)
    too_large = {"Content-Length": str(10**11)}
    assert app.send(f"{app.address}upload?name=a.wav", b"", "PUT", too_large)[0] == 413
    app.ask("ask", b"", what="stop")
    assert json.loads(app.ask("upload", sound, "PUT", name=f"../{NAME}")) == {"name": "<b>é & a (2).wav"}
    assert (app.folder / NAME).read_bytes() == before and not list(app.folder.glob(".*.partial"))


def test_a_kill_at_any_moment_loses_no_verdict_that_was_answered(tmp_path, example):
    events = [Event(label="dog", start=at / 100, end=at / 100 + 0.005) for at in range(400)]
    described(tmp_path / "a.wav", example, *events)
    path, answered = tmp_path / "a.wav.json", []
    for delay in (0.05, 0.13):
        with App(tmp_path) as app, suppress(OSError, HTTPException):  # a kill may cut an answer short
            for event in events[len(answered) :]:  # the first may have been saved without an answer
                app.ask("verdict", rejecting(event), name="a.wav")
                answered.append(event.start)
                if delay:
                    threading.Timer(delay, app.process.kill).start()
                    delay = 0
        rejected = [event.start for event in earwitness.load(path).rejected]
        assert rejected[: len(answered)] == answered and len(rejected) - len(answered) in (0, 1)
    with App(tmp_path) as app:
        stale = change({"events": events[:1]}, {"events": [events[0].model_copy(update={"confirmed": True})]})
        assert b"changed elsewhere" in app.ask("verdict", stale, name="a.wav", status=400)


def test_describing_stops_and_resumes_and_describing_again_keeps_verdicts(tmp_path, example):
    for number in range(2):
        soundfile.write(tmp_path / f"{number}.wav", load(example, start=number / 10, end=5), 16000)
    (tmp_path / "diary.wav").write_text("Dear diary")
    with App(tmp_path) as app:
        app.ask("ask", b"", what="stop")
        app.wait()
        assert not list(tmp_path.glob("*.json"))
        app.ask("ask", b"", what="resume")
        app.wait()
        assert b"diary.wav: not audio" in app.ask("")
        first, second = earwitness.load(tmp_path / "0.wav.json").events
        gate = first.model_copy(update={"label": "gate", "audioset_id": None, "confirmed": True})
        app.ask("verdict", change({"events": [first]}, {"events": [gate], "rejected": [first]}), name="0.wav")
        for what in ("teach", "again"):
            app.ask("ask", b"", what=what)
            app.wait()
    review = earwitness.load(tmp_path / "0.wav.json")
    assert [(each.label, each.confirmed) for each in review.events] == [("gate", True), ("gate", False)]
    assert review.rejected == [first] and second.label == first.label
    assert len(earwitness.find("gate", tmp_path / "1.wav.json")) == 2


def test_a_folder_or_a_port_that_cannot_be_had_is_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments in ([tmp_path / "missing"], [tmp_path, "--port", taken.getsockname()[1]]):
            result = run("app", "--no-browser", *arguments)
            assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)


def test_a_moved_folder_of_release_0_2_counts_each_recording_once_and_plays(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "folder-0.2", tmp_path / "moved")
    for name in ("in/b.flac", "in/c.flac", "in/night/1.flac", "in/night/2.flac"):
        (folder / name).unlink()
    with App(folder) as app:
        app.wait()
        counts = json.loads(app.ask("counts", by="file", format="json"))
        [name] = {each["period"] for each in counts if each["period"].endswith("a.flac")}
        assert app.ask("clip", name=name, start=0, end=1).startswith(b"RIFF")
