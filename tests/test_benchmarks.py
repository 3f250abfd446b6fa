"""The race's method, and that the workloads are what they claim."""

import os
import sys

import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.profiler import model_analyzer, option_builder

from benchmarks.peers.keras_models import build_model
from benchmarks.racing import Contender, race
from benchmarks.workloads import WORKLOADS
from tests.parts import settings_for, state_for

TICKER = """
import itertools, sys, time
print("parameters 7")
for step in itertools.count():
    time.sleep(0.2)
    open(sys.argv[1], "a").write(sys.argv[2])
    print("step", step)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_contenders_run_only_in_their_own_turns(tmp_path):
    field = [Contender(name, [sys.executable, "-c", TICKER, tmp_path / "log", name]) for name in "ab"]
    timings = race(field, rounds=2)
    assert (tmp_path / "log").read_text()[4:] == "ab" + "ba"  # After two turns each to warm up.
    assert [(len(each.seconds), each.parameters) for each in timings.values()] == [(2, 7)] * 2


def test_a_contender_that_fails_says_why():
    with pytest.raises(SystemExit, match=r"(?s)broken ended with status 1.*no luck"):
        race([Contender("broken", [sys.executable, "-c", "exit('no luck')"])], rounds=1)


def test_a_terminated_race_leaves_no_process_behind(tmp_path):
    script = "import os, sys; open(sys.argv[1], 'w').write(str(os.getpid())); print('step 1\\nstep 2'); "
    script += "import time; time.sleep(1); os.kill(int(sys.argv[2]), 15); time.sleep(60)"
    with pytest.raises(SystemExit, match="Terminated"):
        race([Contender("a", [sys.executable, "-c", script, tmp_path / "pid", str(os.getpid())])], rounds=1)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_the_peers_convnet_is_ours_and_has_the_operations_stated():
    workload = WORKLOADS["convnet"]
    ours = state_for(settings_for(task="classify", backbone="convnet", num_classes=workload.classes))
    theirs = build_model(tf_keras, workload)
    assert sum(each.shape.num_elements() for each in theirs.trainable_weights) == ours.count_parameters()[0]
    graph = tf.function(ours.task, autograph=False).get_concrete_function(tf.zeros([1, 28, 28, 3])).graph
    counting = option_builder.ProfileOptionBuilder.float_operation() | {"output": "none"}
    flops = model_analyzer.profile(graph, options=counting).total_float_ops
    assert flops == pytest.approx(2 * workload.multiply_adds, rel=0.01)
