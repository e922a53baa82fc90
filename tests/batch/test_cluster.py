"""Real Ray nodes, on loopback. They run in processes of their own, under the network guard."""

import importlib.util
import os
import secrets
import signal
import subprocess
import sys

import pytest

from tests.commands import describe, outputs

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the [cluster] extra")

TWO_NODES = """
import sys
from earwitness.batch.cluster import PRIVATE_NODE, loopback_only

with loopback_only():
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    for _ in range(2):
        cluster.add_node(num_cpus=1, no_monitor=True, include_log_monitor=False, **PRIVATE_NODE)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""
FORMATS = ("--format", "json,scores,raven")


@pytest.fixture
def address(trouble):
    # Without the first, a driver looks for its own address by a route to a public DNS server.
    trouble.env |= {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", TWO_NODES], env=trouble.env, cwd="/", **pipes) as nodes:
        yield nodes.stdout.readline().strip()


def test_two_nodes_survive_a_killed_worker_and_match_one_machine(
    folder, tmp_path, trouble, address, monkeypatch
):
    assert address.startswith("127.0.0.1:")
    monkeypatch.chdir(tmp_path)  # the nodes stand elsewhere, so these relative paths mean nothing to them
    (folder / "empty.wav").touch()
    trouble.hang_once_on("a.wav")
    process = trouble.start("in", "-o", "ray", "--ray", address, *FORMATS)
    worker = trouble.hanging_process()
    trouble.wait_until(lambda: outputs(tmp_path / "ray"))  # from the other node, as this one's core is taken
    os.kill(worker, signal.SIGKILL)
    said = process.communicate(timeout=300)[1]

    assert (process.returncode, "empty.wav: the file is empty" in said) == (1, True), said
    assert describe("in", "-o", "alone", "--jobs", 1, *FORMATS).returncode == 1
    assert len(outputs(tmp_path / "ray")) == 12
    assert outputs(tmp_path / "ray") == outputs(tmp_path / "alone")
    assert not list(trouble.folder.glob("reached for *"))


def test_local_starts_its_own_node_and_reaches_for_nothing(folder, tmp_path, trouble):
    process = trouble.start(folder / "a.flac", "-o", tmp_path / "out", "--ray", "local", "--jobs", 1)
    said = process.communicate(timeout=300)[1]
    assert process.returncode == 0, said
    assert list(outputs(tmp_path / "out")) == ["a.flac.txt"]
    assert not list(trouble.folder.glob("reached for *"))
