"""The steps of docs/clusters.md, on two real Ray nodes that can reach nothing but loopback."""

import importlib.util
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.commands import describe, outputs

MANUAL = Path(__file__).parents[2] / "docs" / "clusters.md"
FORMATS = ("--format", "json,scores,raven")
# With its own network and process namespaces, Ray finds no other host or cluster, and dies with the test.
ISOLATED = ["unshare", "-rnpf", "--kill-child", "--mount-proc", "sh", "-c", 'ip link set lo up && "$@"', "-"]
# Ray finds its own address by the route to a public one, unless this is 0. A second node cannot join with 0,
# so the `ray` command is handed its address, and the processes that it starts get 0.
MULTI_NODE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
HEAD = "127.0.0.1"
RAY = f"""
import os, ray.scripts.scripts
ray._private.services.node_ip_address_from_perspective = lambda *_: "{HEAD}"
os.environ["{MULTI_NODE}"] = "0"
ray.scripts.scripts.main()
"""


def manual_steps(folder):
    block = re.search(r"```sh\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    block = block.replace("HEAD", HEAD).replace("/mnt/archive", folder).replace("/mnt/out", "ray")
    return [shlex.split(line, comments=True) for line in block.splitlines()]


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the [cluster] extra")
def test_the_manuals_cluster_survives_a_killed_worker_and_matches_one_machine(request):
    if os.environ.get("EARWITNESS_TEST_ISOLATED"):
        run_on_two_nodes(*map(request.getfixturevalue, ("folder", "tmp_path", "trouble", "monkeypatch")))
        return
    if sys.platform != "linux" or subprocess.run(["env", *ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare and ip, to keep Ray on loopback")
    with tempfile.TemporaryDirectory() as scratch:  # short, as the paths of Ray's sockets must be
        again = [sys.executable, "-m", "pytest", request.node.nodeid, "--basetemp", f"{scratch}/test"]
        env = os.environ | {"EARWITNESS_TEST_ISOLATED": "1", "HOME": scratch, "RAY_TMPDIR": scratch}
        ended = subprocess.run(
            [*ISOLATED, *again], env=env, cwd=MANUAL.parents[1], capture_output=True, text=True, timeout=600
        )
    assert (ended.returncode, "1 passed" in ended.stdout) == (0, True), ended.stdout + ended.stderr


def run_on_two_nodes(folder, tmp_path, trouble, monkeypatch):
    # Without this file, the head asks cloud metadata services where it is.
    (Path.home() / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    trouble.env |= {MULTI_NODE: "0", "RAY_USAGE_STATS_ENABLED": "0", "RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}
    # Even with statistics off, the head reports once. Nothing listens on this port of our namespace.
    trouble.env["RAY_USAGE_STATS_REPORT_URL"] = f"http://{HEAD}:9/"
    *setting_up, describing = manual_steps(folder.name)
    for program, *arguments in setting_up:
        assert program == "ray"
        env = trouble.env | {MULTI_NODE: "1"}
        subprocess.run([sys.executable, "-c", RAY, *arguments], env=env, cwd="/", check=True)

    monkeypatch.chdir(tmp_path)  # the nodes stand elsewhere, so relative paths mean nothing to them
    (folder / "empty.wav").touch()
    trouble.hang_once_on("a.wav")
    assert describing[:2] == ["earwitness", "describe"]
    process = trouble.start(*describing[2:], *FORMATS)
    worker = trouble.hanging_process()
    trouble.wait_until(lambda: outputs(tmp_path / "ray"))  # from the other node, as this one's core is taken
    os.kill(worker, signal.SIGKILL)
    said = process.communicate(timeout=300)[1]

    assert (process.returncode, "empty.wav: the file is empty" in said) == (1, True), said
    assert describe(folder.name, "-o", "alone", "--jobs", 1, *FORMATS).returncode == 1
    assert len(outputs(tmp_path / "ray")) == 12
    assert outputs(tmp_path / "ray") == outputs(tmp_path / "alone")
    assert not list(trouble.folder.glob("reached for *"))


def test_ray_starts_no_node_of_its_own(folder, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)  # so that a failure here cannot start one
    ended = describe(folder, "-o", tmp_path / "out", "--ray", "local")
    assert (ended.returncode, "without --ray" in ended.stderr) == (2, True)
