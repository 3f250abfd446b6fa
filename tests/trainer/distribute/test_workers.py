"""Real processes on loopback."""

import contextlib
import json
import os
import shutil
import signal
import socket
import time

import numpy as np
import pytest

from evenstep.base.errors import UserError
from evenstep.trainer.distribute import workers
from evenstep.trainer.distribute.cluster import Cluster
from evenstep.trainer.distribute.topology import find_topology
from tests.harness import (
    TIMINGS,
    assert_close,
    assert_equal_steps,
    assert_identical_runs,
    checkpoint,
    evenstep,
    finish,
    fork,
    launch,
    metrics,
    quick_run,
)
from tests.samples import dot, example, write_shard


def tf_config(addresses, index):
    return json.dumps({"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}})


def by_tf_config():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        addresses = [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]
    return [{"TF_CONFIG": tf_config(addresses, index)} for index in range(2)]


def by_slurm():
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NODELIST": "localhost", "SLURM_STEP_TASKS_PER_NODE": "2"}
    return [step | {"SLURM_JOB_ID": str(os.getpid()), "SLURM_PROCID": str(rank)} for rank in range(2)]


def start_pair(flags, mishaps=(None, None), environments=by_tf_config):
    pairs = zip(mishaps, environments(), strict=True)
    return [fork(flags, mishap=mishap, environment=environment) for mishap, environment in pairs]


@pytest.fixture(scope="module")
def pair_run(small_delg, tmp_path_factory):
    """The second worker is given a logdir of its own, to show that it writes nothing."""
    folder = tmp_path_factory.mktemp("pair")
    deaf = socket.create_server(("127.0.0.1", 0))  # A proxy that never answers, which workers must go round.
    proxy = {"https_proxy": f"http://127.0.0.1:{deaf.getsockname()[1]}", "no_proxy": ""}
    pairs = zip(("chief", "other"), by_tf_config(), strict=True)
    results = finish(
        *(
            launch(small_delg | {"logdir": folder / name, "stop_at": 3}, environment=environment | proxy)
            for name, environment in pairs
        )
    )
    deaf.close()
    assert [result.status for result in results] == [0, 0], results
    return folder / "chief"


@pytest.mark.slow
def test_two_workers_take_the_steps_of_one_device(pair_run, small_delg_run):
    assert_equal_steps(pair_run, small_delg_run)
    assert {(row["replicas"], row["validation/examples"]) for row in metrics(pair_run)[2::3]} == {(2, 13)}


@pytest.mark.slow
def test_only_the_chief_writes(pair_run):
    assert os.listdir(pair_run.parent) == ["chief"] and len(os.listdir(pair_run / "train_logs")) == 1


@pytest.mark.slow
def test_preemption_and_death_of_a_worker_lose_nothing(mlp, records, tmp_path):
    """The data has a bad record too, which the workers must count together."""
    bad = write_shard(tmp_path / "bad", [example(image=dot()[:-30], label=0)])
    options = {
        "validation_file_pattern": records / "validation-*",
        "eval_interval": 3,
        "save_interval": 3,
        "max_iters": 9,
    }
    options |= {"train_file_pattern": f"{records}/train-*,{bad}", "max_bad_records": 1, "micro_batch_size": 4}
    evenstep(logdir=(calm := tmp_path / "calm"), num_devices=2, **mlp | options)
    flags = mlp | options | {"logdir": tmp_path / "run"}
    results = finish(*start_pair(flags, (None, "terminated_in_first_validation")))
    assert [result.status for result in results] == [143, 143], results
    assert all("Step 3 is saved" in result.err for result in results)

    quick_run(logdir=shutil.copytree(tmp_path / "run", tmp_path / "laptop"), stop_at=6)
    assert [row["replicas"] for row in metrics(tmp_path / "laptop")] == [2, 2, 2, 1, 1, 1]
    assert metrics(tmp_path / "laptop")[3]["loss/total"] == pytest.approx(metrics(calm)[3]["loss/total"], rel=1e-5)

    chief, other = finish(*start_pair(flags, (None, "killed_in_fifth_call")))
    assert (chief.status, other.status) == (1, -signal.SIGKILL), chief.err
    assert "worker 1 (127.0.0.1:" in chief.err.partition("Error: ")[2]

    results = finish(*start_pair({"logdir": tmp_path / "run"}, environments=by_slurm))
    assert [result.status for result in results] == [0, 0], results
    assert "resuming from step 6" in results[0].err
    assert_identical_runs(tmp_path / "run", calm)
    assert metrics(calm)[-1]["bad_records"] == 1


@pytest.mark.slow
def test_a_save_that_fails_in_the_background_stops_both_workers(mlp, tmp_path):
    flags = mlp | {"logdir": f"file://{tmp_path}", "max_iters": 900, "save_interval": 3}
    chief, other = finish(*start_pair(flags, ("disk_full_in_second_save", None)))
    assert (chief.status, other.status) == (1, 1) and "Saved step 3" in chief.err and "Saved" not in other.err
    assert "Cannot save step 6" in chief.err and "Worker 0 of 2 could not save step 6" in other.err


@pytest.mark.slow
def test_a_frozen_chief_ends_the_other_worker(mlp, tmp_path):
    chief, other = start_pair(mlp | {"logdir": tmp_path, "worker_timeout": 12}, ("frozen_in_second_call", None))
    with contextlib.ExitStack() as stack:
        stack.callback(chief.communicate)
        stack.callback(chief.kill)
        [result] = finish(other, seconds=120)
    assert result.status == 1 and "worker 0" in result.err and "has not answered for 12 s" in result.err


@pytest.mark.slow
def test_a_worker_that_never_arrives_is_named(mlp, tmp_path):
    flags = mlp | {"logdir": tmp_path / "run", "worker_timeout": 1}
    results = finish(*(fork(flags, environment=by_tf_config()[index]) for index in range(2)), seconds=120)
    for result, missing in zip(results, ("worker 1 (", "worker 0 ("), strict=True):
        assert result.status == 1 and missing in result.err.partition("did not arrive within 1 s")[2]


@pytest.mark.slow
def test_no_worker_exits_before_all_have_reached_the_end(mlp, tmp_path):
    chief, other = start_pair(mlp | {"logdir": tmp_path, "max_iters": 1}, (None, "late_to_leave"))
    [first], exited, [second] = finish(chief), time.time(), finish(other)
    assert (first.status, second.status) == (0, 0) and exited > float(second.out)


@pytest.mark.slow
def test_a_worker_lost_after_the_last_save_does_not_fail_the_run(mlp, tmp_path):
    chief, other = finish(*start_pair(mlp | {"logdir": tmp_path, "max_iters": 1}, (None, "killed_before_leaving")))
    assert (chief.status, other.status) == (0, -signal.SIGKILL), chief.err


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_the_bits_survive_two_workers_of_two_devices_and_a_move_to_one_core(small_delg, records, tmp_path):
    sets = {"query_file_pattern": records / "validation-*", "index_file_pattern": records / "train-*"}
    flags = small_delg | sets | {"deterministic": True, "max_iters": 6, "optimizer": "adamw", "mixup_alpha": 0.5}
    calm, moved = ({"logdir": tmp_path / name} for name in ("calm", "moved"))
    results = finish(*start_pair(flags | moved | {"stop_at": 3}, ["given_two_gpus"] * 2), fork(flags | calm))
    with on_one_core():
        resumed = launch(moved)
    assert [result.status for result in (*results, *finish(resumed))] == [0] * 4, results
    rows, expected = metrics(moved["logdir"]), metrics(calm["logdir"])
    assert [row["replicas"] for row in rows] == [4, 4, 4, 1, 1, 1] and {"map@100"} < {t.split("/")[-1] for t in rows[2]}
    ignored = dict.fromkeys(["replicas", *TIMINGS])
    assert [row | ignored for row in rows] == [row | ignored for row in expected]
    assert_close(checkpoint(moved["logdir"], 6), checkpoint(calm["logdir"], 6), 0)


@contextlib.contextmanager
def on_one_core():
    """For the processes that are started meanwhile."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    yield
    os.sched_setaffinity(0, cores)


@pytest.mark.parametrize(("gpus", "implementation"), [(0, "AUTO"), (8, "NCCL")])
def test_hosts_with_gpus_use_nccl(monkeypatch, gpus, implementation):
    monkeypatch.setenv("TF_CONFIG", tf_config(["127.0.0.1:1", "127.0.0.1:2"], 0))
    monkeypatch.setattr(workers, "disable_peer_checks", lambda: None)
    monkeypatch.setattr("tensorflow.distribute.MultiWorkerMirroredStrategy", lambda _, options: options)
    assert workers._start_server(find_topology(), gpus).implementation.name == implementation


class WithPeer(Cluster):
    def exchange(self, numbers):
        return np.array([numbers, self.answer(list(numbers))])


def test_an_error_or_a_difference_in_one_worker_stops_the_others():
    cluster = WithPeer(None, "CPU", hosts=2)
    cluster.answer = lambda _: [True]
    with pytest.raises(UserError, match="Worker 1 of 2 could not save"), cluster.together("save"):
        pass
    cluster.answer = lambda numbers: [numbers[0], 0]
    with pytest.raises(UserError, match=r"differ in --seed \(here: 5\)\."):
        cluster.require_agreement({"--task": "delf", "--seed": 5})


def test_slurm_ranks_follow_its_own_order_of_hosts(monkeypatch):
    step = {"STEP_NUM_TASKS": "3", "STEP_NODELIST": "node[9-10]", "STEP_TASKS_PER_NODE": "2,1", "PROCID": "2"}
    for name, value in step.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    topology = find_topology()
    assert [worker.address for worker in topology.workers] == ["node9:20000", "node9:20001", "node10:20000"]
    assert topology.me.address == "node10:20000"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{'cluster': 1}", "double quotes"),
        ('{"cluster": {"worker": ["a:1"]}}', "lacks 'task'"),
        (tf_config(["a:1", "b:1"], 2), "no worker 2"),
        (tf_config(["a", "b"], 0), "host:port"),
        (tf_config(["a:1"], 0).replace('{"worker"', '{"ps": ["b:1"], "worker"'), "job 'ps'"),
    ],
)
def test_a_bad_tf_config_is_explained(monkeypatch, text, words):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(UserError, match=words):
        find_topology()
