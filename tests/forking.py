"""Real processes of evenstep, forked from a server that has loaded TensorFlow, which is most of a tiny run's time.

Each has its own devices, threads, signals and exit. Use `harness.launch` where the loading is part of the test.
"""

import atexit
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path


class Forked:
    """As much of a Popen as `harness.finish` needs."""

    def __init__(self, words, mishap, environment):
        self.returncode = None
        self._outputs = [tempfile.NamedTemporaryFile("r") for _ in range(2)]  # noqa: SIM115
        self._pid = _ask(words=words, mishap=mishap, environment=environment, outputs=[f.name for f in self._outputs])

    def communicate(self, timeout=240):
        deadline = time.monotonic() + timeout
        while (status := _ask(status_of=self._pid)) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("evenstep", timeout)
            time.sleep(0.05)
        self.returncode = status
        with self._outputs[0] as out, self._outputs[1] as err:
            return out.read(), err.read()

    def kill(self):
        if self.returncode is None:  # Until the server has given the status, the id is still this process's.
            os.kill(self._pid, signal.SIGKILL)


@functools.cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, "-m", "tests.forking"], cwd=Path(__file__).parent.parent, **pipes)
    atexit.register(server.communicate)
    return server


def _ask(**request):
    print(json.dumps(request), file=_server().stdin, flush=True)
    return json.loads(_server().stdout.readline())


def _serve():
    """Returns only in a new process, with the request that started it."""
    for request in map(json.loads, sys.stdin):
        if "status_of" in request:
            has_ended, status = os.waitpid(request["status_of"], os.WNOHANG)
            print(json.dumps(os.waitstatus_to_exitcode(status) if has_ended else None), flush=True)
        elif pid := os.fork():
            print(pid, flush=True)
        else:
            return request
    os._exit(0)


def _main():
    import gc
    import importlib

    import main
    from tests import mishaps

    main.collect_garbage_seldom()
    main.load_tensorflow()
    importlib.import_module("evenstep.commands.train")
    gc.freeze()
    request = _serve()
    for descriptor, path in enumerate(request["outputs"], start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    os.environ.update(request["environment"])
    if request["mishap"]:
        mishaps.arrange(request["mishap"])
    sys.argv[1:] = request["words"]
    main.run()


if __name__ == "__main__":
    _main()
