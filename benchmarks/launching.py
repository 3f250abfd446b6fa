"""Starts evenstep as a user would."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

MAIN = Path(__file__).parent.parent / "main.py"


class Finished(NamedTuple):
    output: str
    cost: dict[str, float]


def timed(*command: object) -> Finished:
    """Runs any program in the repository's root, and measures it from launch to exit."""
    started, spent = time.perf_counter(), sum(os.times()[2:4])
    ended = subprocess.run([*map(str, command)], cwd=MAIN.parent, capture_output=True, text=True, check=False)
    if ended.returncode:
        sys.exit(f"{command[1:]} failed with status {ended.returncode}:\n{ended.stderr}")
    cost = {"seconds": time.perf_counter() - started, "cpu_seconds": sum(os.times()[2:4]) - spent}
    return Finished(ended.stdout, {name: round(each, 1) for name, each in cost.items()})


def loopback_configs(workers: int) -> list[str]:
    """Each worker's TF_CONFIG, with ports that were free just now."""
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(workers)]
    cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]}
    for server in servers:
        server.close()
    return [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(workers)]


def start(arguments: Sequence[str], workers: int = 1) -> list[subprocess.Popen[str]]:
    """One process, or several workers on loopback. Their messages can be read from `stderr`."""
    return [
        subprocess.Popen(
            [sys.executable, MAIN, *arguments],
            env=os.environ | {"TF_CONFIG": config},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        for config in loopback_configs(workers)
    ]


def wait_for_line(process: subprocess.Popen[str], beginning: str) -> str:
    """The next line that starts so, or nothing if the process ends first."""
    assert process.stderr
    passed = []
    for line in process.stderr:
        if line.startswith(beginning):
            return line
        passed.append(line)
    if process.wait():
        sys.stderr.writelines(passed)  # They say why it failed.
    return ""


def finish(processes: Sequence[subprocess.Popen[str]]) -> None:
    for process in processes:
        _, messages = process.communicate()
        if process.returncode:
            sys.exit(f"evenstep failed with status {process.returncode}:\n{messages}")
