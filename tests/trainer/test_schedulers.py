"""What Slurm and TFJob tell a process. The variables are those that Slurm 22.05 sets."""

import json
import os
import signal
import subprocess
import sys

import pytest

from evenstep.base.errors import UserError
from evenstep.trainer.distribute.topology import find_topology
from evenstep.trainer.step.steps import Steps
from tests.harness import evenstep, metrics

FOUR_TASKS = {"STEP_NUM_TASKS": 4, "STEP_NODELIST": "node[9-11]", "STEP_TASKS_PER_NODE": "2,1(x2)", "JOB_ID": 600}
FIRST_TASK = {"STEP_ID": 0, "NODEID": 0, "LOCALID": 0, "PROCID": 0, "GTIDS": "0,1", "TASK_PID": os.getppid()}


@pytest.fixture
def under_slurm(monkeypatch):
    def topology(**changes):
        for name, value in (FOUR_TASKS | FIRST_TASK | changes).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        return find_topology()

    return topology


def test_cyclic_tasks_listen_on_their_own_nodes(under_slurm):
    places = [(0, 0), (1, 0), (2, 0), (0, 1)]
    tasks = [under_slurm(PROCID=rank, NODEID=node, LOCALID=local) for rank, (node, local) in enumerate(places)]
    assert [task.me.address for task in tasks] == ["node9:20000", "node10:20000", "node11:20000", "node9:20001"]
    assert all(task.workers == tasks[0].workers for task in tasks)


def test_steps_of_neighbouring_jobs_have_ports_of_their_own(under_slurm):
    steps = [under_slurm(JOB_ID=job, STEP_ID=step) for job in range(595, 605) for step in range(10)]
    assert len({worker.address for step in steps for worker in step.workers}) == 4 * len(steps)


def test_a_pty_shell_is_alone_but_not_the_tasks_started_from_it(under_slurm, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "ctermid", lambda: os.devnull)
    assert under_slurm() is not None  # A terminal alone means nothing.
    assert under_slurm(PTY_PORT=33935) is None
    assert under_slurm(PTY_PORT=33935, TASK_PID=os.getpid()) is not None  # srun --pty evenstep
    monkeypatch.setattr(os, "ctermid", lambda: str(tmp_path / "no terminal"))
    assert under_slurm(PTY_PORT=33935) is not None


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_batch_script_submitted_from_a_step_is_alone(under_slurm, tmp_path):
    assert under_slurm(GTIDS="0") is None
    one_per_node = {"GTIDS": "0", "STEP_NUM_TASKS": 3, "STEP_TASKS_PER_NODE": "1(x3)"}
    assert under_slurm(**one_per_node) is not None
    (script := tmp_path / "slurm_script").write_text("echo started; read line")
    with subprocess.Popen(["sh", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as batch:
        batch.stdout.readline()
        assert under_slurm(TASK_PID=batch.pid, **one_per_node) is None


@pytest.mark.parametrize(
    ("change", "words"),
    [({"NODEID": 3}, "no task 4"), ({"STEP_NODELIST": "one"}, "differ in length"), ({"LOCALID": "x"}, "'x'")],
)
def test_a_bad_slurm_environment_is_explained(under_slurm, change, words):
    with pytest.raises(UserError, match=words):
        under_slurm(**change)


def as_tfjob(monkeypatch, job, **more):
    cluster = {"evaluator": ["e:2222"], "master": ["m:2222"], "worker": ["w:2222"]} | more
    config = {"cluster": cluster, "task": {"type": job, "index": 0}, "environment": "cloud"}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))


def test_the_master_is_the_chief_and_evaluators_are_left_out(monkeypatch):
    as_tfjob(monkeypatch, "master")
    topology = find_topology()
    assert topology.cluster_spec().as_dict() == {"chief": ["m:2222"], "worker": ["w:2222"]}
    assert topology.me == topology.workers[0]
    as_tfjob(monkeypatch, "worker", chief=["c:2222"])
    with pytest.raises(UserError, match="only one chief"):
        find_topology()


def test_an_evaluator_has_nothing_to_do(monkeypatch, mlp, tmp_path):
    as_tfjob(monkeypatch, "evaluator")
    assert "nothing to do" in evenstep(logdir=tmp_path / "run", **mlp).err
    assert not (tmp_path / "run").exists()


def test_sigusr1_saves_and_stops(monkeypatch, mlp, tmp_path):
    def warned(*arguments, run=Steps.run):
        assert callable(signal.getsignal(signal.SIGUSR1))  # Or it would kill pytest.
        signal.raise_signal(signal.SIGUSR1)
        return run(*arguments)

    monkeypatch.setattr(Steps, "run", warned)
    said = evenstep(logdir=tmp_path, status=128 + signal.SIGUSR1, **mlp).err
    assert "Step 1 is saved" in said and "Stopped by SIGUSR1" in said and len(metrics(tmp_path)) == 1
