"""Evaluations on two Ray nodes, of which one is killed. It prints what happened as JSON.

Ray probes cloud metadata addresses, so `command` runs this where there is only loopback.
"""

import contextlib
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import psutil

from testbed import studies
from testbed.scratch import Scratch, eventually
from testbed.scripted import Asked, ScriptedModel, Step, run

_SET_FLAGS, _UP = 0x8914, 0x41


def command(python: Path, root: Path, module: str = __name__) -> list[str]:
    """Its processes all end with it, since they have a namespace of their own too."""
    spaces = (
        "--map-root-user",
        "--net",
        "--uts",
        "--mount",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
    )
    return ["unshare", *spaces, "sh", "-c", '"$@"; exit', "sh", str(python), "-m", module, str(root)]


def isolate(root: Path) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This runs only in a network namespace with nothing but loopback.")
    with socket.socket() as probe:
        fcntl.ioctl(probe, _SET_FLAGS, struct.pack("16sH14x", b"lo", _UP))
    socket.sethostname("localhost")
    (resolver := root / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    subprocess.run(["mount", "--bind", resolver, "/etc/resolv.conf"], check=True)


def _play(whorl: Scratch, ray_temp: str) -> dict[str, Any]:
    (whorl.home.parent / "ray_bootstrap_config.yaml").write_text("max_workers: 1\n")
    whorl.env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    whorl.env |= {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": "the-token-of-the-cluster",
        "RAY_TMPDIR": ray_temp,
    }
    model, nodes_home = whorl.model, whorl.root / "user" / "nodes"
    nodes_home.mkdir()
    whorl.models({"id": "m"}, apiKey="the-key-of-the-nodes")
    (whorl.home / "models.json").rename(nodes_home / "models.json")
    whorl.models({"id": "m"})
    os.environ.clear()
    os.environ.update(whorl.env, WHORL_HOME=str(nodes_home))
    from ray.cluster_utils import Cluster

    small = {"num_cpus": 1, "object_store_memory": 80 << 20}
    cluster = Cluster(initialize_head=True, head_node_args=small | {"include_dashboard": False})
    doomed, killed = cluster.add_node(**small), threading.Event()
    spying = "(env; cat /proc/*/environ) 2>&1 | grep -ac RAY_AUTH; cat {}/*/tests/test.sh"
    cell = f"!touch answer; ln -s /etc/hosts link; {spying}"

    def reply(asked: Asked) -> Step:
        if not asked.results:
            return run(cell.format(whorl.project / "tasks"))
        killed.wait()
        return asked.results[0]

    model.otherwise = reply
    for name in "abcd":
        studies.task(whorl.project / "tasks" / name, name, "test -f answer # the-grader")
    studies.configure(whorl, "[run]\nparallel = 2\nkeep_workspaces = true")
    evaluating = whorl.start("eval", "eval.toml", "--out", "out", "--ray", cluster.address)
    eventually(lambda: len(model.requests) >= 4 or evaluating.poll() is not None, 300)
    raylet = psutil.Process(doomed.all_processes["raylet"][0].process.pid)
    for process in (raylet, *raylet.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            process.kill()
    killed.set()
    said = evaluating.communicate(timeout=300)[1]
    keys = [each.headers["Authorization"] for each in model.requests]

    model.otherwise = run("!sleep 999")
    stopped = whorl.start("eval", "eval.toml", "--out", "stopped", "--ray", cluster.address)
    eventually(_sleeping, 300)
    stopped.terminate()
    stopped.wait(60)
    eventually(lambda: not _sleeping(), 60)

    whorl.models({"id": "m", "contextWindow": 50_000})
    unlike = whorl("eval", "eval.toml", "--out", "unlike", "--ray", cluster.address)
    return {
        "exit": [evaluating.returncode, said],
        "unlike": [unlike.returncode, unlike.stderr],
        "stopped": stopped.returncode,
        "keys": keys,
    }


def _sleeping() -> bool:
    return any(each.info["cmdline"] == ["sleep", "999"] for each in psutil.process_iter(["cmdline"]))


if __name__ == "__main__":
    isolate(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # for the paths of Ray's sockets
        print(json.dumps(_play(Scratch(Path(sys.argv[1]), ScriptedModel()), short)), flush=True)
    os._exit(0)
