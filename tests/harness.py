"""Runs evenstep as a user would, and reads what it leaves behind."""

import contextlib
import dataclasses
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.compat.proto.event_pb2 import Event

from evenstep.base.files.storage import list_names, read_bytes
from evenstep.datasets.ops.registry import OPS
from evenstep.datasets.records.indexer import Indexer
from evenstep.datasets.sets.opening import open_run_data
from evenstep.flags import parse
from evenstep.models.backbones.registry import BACKBONES
from evenstep.models.tasks.registry import TASKS
from evenstep.planning.plan import plan_run
from evenstep.retrieval import index_parts
from evenstep.settings import resolution
from evenstep.settings.train import TrainSettings
from main import main
from tests import shortcuts
from tests.forking import Forked
from tests.parts import CPU

ROOT = Path(__file__).parent.parent
SHARED_DATA = ROOT.parent / "shared" / "data"
TIMINGS = ("global_steps_per_sec", "images_per_sec", "input_wait_fraction")


@dataclasses.dataclass
class Result:
    status: int
    out: str
    err: str


def needs(folder, what):
    """Marks a test that reads real files: it is slow, and skipped where they are missing."""
    skip = pytest.mark.skipif(not Path(folder).is_dir(), reason=f"needs {what}")
    return lambda test: pytest.mark.slow(skip(test))


needs_shared_data = needs(SHARED_DATA, "the real files in ../shared/data")


def arguments(*words, **flags):
    """A flag set to None is left out."""
    return [*map(str, words), *(f"--{name}={value}" for name, value in flags.items() if value is not None)]


def forget_plugins():
    """As a new process would."""
    for registry in (OPS, BACKBONES, TASKS):
        for name in registry.keys() - registry._built_in:
            del registry[name]


def evenstep(*words, status=0, **flags):
    """Runs a command in this process and checks its exit status."""
    forget_plugins()
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), shortcuts.shared_preprocessing():
        result = Result(main(arguments(*words, **flags)), out.getvalue(), err.getvalue())
    assert result.status == status, result.err
    return result


def quick_run(*words, **flags):
    """Real steps on recorded batches, for tests that are not about the input pipeline.

    Its graphs are not optimised, so compare its bits only with those of another `quick_run`.
    """
    with shortcuts.replayed_input(), shortcuts.unoptimised_graphs():
        return evenstep(*words, **flags)


def dry_run(*words, **flags):
    """The real plan, loop, validation and logdir around a stand-in step, for a classifier that need not learn."""
    with shortcuts.replayed_input(), shortcuts.unoptimised_graphs(), shortcuts.stand_in_steps():
        return evenstep(*words, **flags)


def planned(**flags):
    """The plan of a new run on one device."""
    with shortcuts.shared_preprocessing():
        return plan_run(parse("train", arguments(**{"logdir": "unused"} | flags)), CPU)


def training_batches(steps, **flags):
    """What the real pipeline gives a run, joined by key."""
    batches = planned(**flags).training_feed().batches(0, tf.distribute.InputContext())
    return next(batches.batch(steps).take(1).as_numpy_iterator())


def user_error(*words, **flags):
    """The message of a command that must be refused."""
    forget_plugins()
    with contextlib.redirect_stderr(io.StringIO()) as err, shortcuts.shared_preprocessing():
        status = main(arguments(*words, **flags))
    assert status in (1, 2), err.getvalue()
    assert err.getvalue().count("Error: ") == 1
    return err.getvalue()


def advised(message):
    """The flags on the last line of a message."""
    return dict(word[2:].split("=", 1) for word in shlex.split(message.splitlines()[-1]))


def launch(flags, *words, mishap=None, environment=None, stdout=subprocess.PIPE):
    """Starts a real process. `mishap` names what `tests.mishaps` should do to it."""
    program = ["-m", "tests.mishaps", mishap] if mishap else ["main.py"]
    own = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    command = [sys.executable, *program, *arguments(*words, **flags)]
    pipes = {"stdout": stdout, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=ROOT, env=own | (environment or {}), **pipes)


def fork(flags, *words, mishap=None, environment=None):
    """As `launch`, but several times quicker, since TensorFlow is loaded already."""
    return Forked(arguments(*words, **flags), mishap, environment or {})


def finish(*processes, seconds=240):
    try:
        outputs = [process.communicate(timeout=seconds) for process in processes]
    finally:
        for process in processes:
            process.kill()
    results = [Result(process.returncode, *output) for process, output in zip(processes, outputs, strict=True)]
    assert not any("Traceback" in result.err for result in results), results
    return results


def unpack_release(version, folder):
    shutil.copytree(ROOT / "tests/released" / version, folder)
    for path in folder.rglob("*.json"):
        path.write_text(path.read_text().replace("{ROOT}", json.dumps(str(folder))[1:-1]))
    for path in folder.glob("*/parts/*.json"):  # Their checksums cover the photos' paths.
        if isinstance(document := json.loads(path.read_text()), dict):
            edit_json(path, crc32=index_parts._checksum(np.load(path.with_suffix(".npy")), document))
    return folder


def resolved(flags, examples=None):
    """With its preprocessing strings filled in and, given a number of examples, its length."""
    length = resolution.run_length(flags, [], examples) if examples else {}
    return dataclasses.replace(flags, **resolution.preprocessing_strings(flags), **length)


def printed(*words, **flags):
    """The lines of a command's output, which must be strict JSON."""
    return [json.loads(line, parse_constant=pytest.fail) for line in evenstep(*words, **flags).out.splitlines()]


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def opened(*patterns, copies_remote=False):
    """The records that training would read, or a UserError."""
    settings = TrainSettings(train_file_pattern=tuple(map(str, patterns)))
    data = open_run_data(settings, Indexer(copies_remote))
    data.require_whole_shards()
    return data.train


def config(logdir):
    return json.loads(read_bytes(f"{logdir}/config.json"))


def metrics(logdir):
    return [json.loads(line) for line in read_bytes(f"{logdir}/metrics.jsonl").splitlines()]


def tensors(prefix):
    reader = tf.compat.v1.train.NewCheckpointReader(str(prefix))
    suffix = "/.ATTRIBUTES/VARIABLE_VALUE"
    keys = [key for key in reader.get_variable_to_shape_map() if key.endswith(suffix)]
    return {key.removesuffix(suffix): reader.get_tensor(key) for key in keys}


def checkpoint(logdir, step):
    return tensors(f"{logdir}/delf_tf2-ckpt/ckpt-{step}")


def event_steps(logdir):
    """The steps of each tag exactly as the event files hold them, with no reader's clean-up."""
    steps = {}
    for name in list_names(f"{logdir}/train_logs"):
        for record in tf.data.TFRecordDataset(f"{logdir}/train_logs/{name}").as_numpy_iterator():
            event = Event.FromString(record)
            for value in event.summary.value:
                steps.setdefault(value.tag, []).append(event.step)
    return steps


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def assert_close(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    for key in expected:
        np.testing.assert_allclose(actual[key], expected[key], rtol=0, atol=tolerance, err_msg=key)


def assert_identical_runs(logdir, reference):
    """Bit for bit in the last checkpoint, the weights and every logged number but the timings."""
    step = config(reference)["max_iters"]
    assert_close(checkpoint(logdir, step), checkpoint(reference, step), 0)
    assert_close(tensors(f"{logdir}/delf_weights"), tensors(f"{reference}/delf_weights"), 0)
    untimed = dict.fromkeys(TIMINGS)
    assert [row | untimed for row in metrics(logdir)] == [row | untimed for row in metrics(reference)]
    assert event_steps(logdir) == event_steps(reference)


def assert_equal_steps(logdir, reference, step=3):
    """Up to rounding, in weights, moving statistics, optimiser state and all that is logged."""
    assert_close(checkpoint(logdir, step), checkpoint(reference, step), 2e-4)
    for row, expected in zip(metrics(logdir)[:step], metrics(reference)[:step], strict=True):
        assert row.keys() == expected.keys()
        for tag in row.keys() - {"replicas", "state_digest", *TIMINGS}:
            np.testing.assert_allclose(row[tag], expected[tag], rtol=1e-3, atol=2e-4, err_msg=tag)


def slow_cases(cases, is_slow):
    """For `parametrize`, when some cases repeat the others on a model that takes far longer to trace or compile."""
    return [pytest.param(case, marks=[pytest.mark.slow] if is_slow(case) else []) for case in cases]
