"""A machine that runs out of memory or space gets one message."""

import sys

import pytest
import tensorflow as tf

from evenstep.planning import planned_run
from tests.harness import finish, launch, user_error


@pytest.mark.parametrize("error", [MemoryError(), tf.errors.ResourceExhaustedError(None, None, "OOM when allocating")])
def test_a_lack_of_memory_is_explained(mlp, tmp_path, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(planned_run, "build_task", fail)
    assert "Out of memory" in user_error(logdir=tmp_path, **mlp)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_standard_output_on_a_full_disk_is_explained():
    with open("/dev/full", "w") as full:
        [result] = finish(launch({}, "--help", stdout=full))
    assert result.status == 1 and result.err.count("\n") == 1 and "No space left" in result.err
