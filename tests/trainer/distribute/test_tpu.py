"""What can be shown of the TPU path without a TPU. Nothing here reaches TensorFlow's real resolver."""

import pytest
import tensorflow as tf

from evenstep import flags
from evenstep.datasets.photos.learnt import NOTHING
from evenstep.evaluation.validation import Limits
from evenstep.models.tasks.registry import build_task
from evenstep.planning.plan import plan_run
from evenstep.trainer.distribute.cluster import Cluster
from evenstep.trainer.step.state import create_state
from evenstep.trainer.step.steps import Steps
from tests.harness import arguments, dry_run, metrics, quick_run, user_error
from tests.shortcuts import shared_preprocessing, unoptimised_graphs

PAIRS = {"descriptor_loss": "supcon", "num_classes": 40, "class_sample_rate": 0.5}
ADAM_WITH_WARMUP = {"optimizer": "adamw", "warmup_steps": 2}


@pytest.fixture
def stand_in(monkeypatch):
    """Replaces the four set-up calls; the "TPU" is two CPU devices. Returns the calls made."""
    calls = []

    def resolver(tpu):
        calls.append("resolver")
        return f"resolver of {tpu}"

    def make_strategy(given):
        calls.append(("strategy", given))
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        strategy.extended.num_hosts = 1 if given.endswith("local") else 2
        return strategy

    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", resolver)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", lambda given: calls.append(("connect", given)))
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", lambda given: calls.append(("initialise", given)))
    monkeypatch.setattr(tf.distribute, "TPUStrategy", make_strategy)
    return calls


def test_a_tpu_vm_is_set_up_in_order_and_trains(stand_in, mlp, tmp_path):
    assert "2 TPU devices" in quick_run(logdir=tmp_path, strategy="tpu", tpu="local", stop_at=1, **mlp).err
    assert stand_in == ["resolver", ("initialise", "resolver of local"), ("strategy", "resolver of local")]
    assert metrics(tmp_path)[0]["replicas"] == 2

    stand_in.clear()
    dry_run(logdir=tmp_path, stop_at=2)
    assert stand_in == []


def test_a_pod_is_connected_first_and_needs_a_bucket(stand_in, mlp, tmp_path):
    assert "gs://" in user_error(logdir=tmp_path, strategy="tpu", tpu="pod", **mlp)
    assert stand_in == ["resolver", *((call, "resolver of pod") for call in ("connect", "initialise", "strategy"))]


def test_there_is_no_falling_back_to_the_cpu(stand_in, mlp, tmp_path, monkeypatch):
    assert "bfloat16" in user_error(logdir=tmp_path / "run", strategy="tpu", precision="mixed_float16", **mlp)

    def no_tpu(_):
        raise tf.errors.NotFoundError(None, None, "TPUs not found in the cluster.")

    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", no_tpu)
    message = user_error(logdir=tmp_path / "run", strategy="tpu", **mlp)
    assert "TPUs not found" in message and "tensorflow-tpu" in message and not (tmp_path / "run").exists()


def operations(function):
    graph = function.graph.as_graph_def()
    return [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(
            {"precision": "mixed_bfloat16", "mixup_alpha": 1, "cutmix_alpha": 1}, id="delg", marks=pytest.mark.slow
        ),
        pytest.param(PAIRS | {"backbone": "mlp", "image_size": 4}, id="pairs", marks=pytest.mark.slow),
        pytest.param({"delg_global_features": False, "micro_batch_size": None}, id="delf", marks=pytest.mark.slow),
        pytest.param(
            {"task": "classify", "backbone": "convnet", "image_size": 8, "dropout_rate": 0.1} | ADAM_WITH_WARMUP,
            id="classify",
        ),
        pytest.param(
            {"backbone": "vit_mu8", "backbone_options": "dropout=0.1", "optimizer": "lamb", "ema_decay": 0.9},
            id="vit",
            marks=pytest.mark.slow,
        ),
    ],
)
@shared_preprocessing()
@unoptimised_graphs()
def test_all_that_a_replica_does_compiles_with_xla_on_static_numbers(delg, tmp_path, options):
    cluster, host = Cluster(tf.distribute.get_strategy(), "TPU"), tf.distribute.InputContext()
    plan = plan_run(flags.parse("train", arguments(logdir=tmp_path, weight_decay=0.1, **delg | options)), cluster)
    state = create_state(cluster.strategy, lambda: build_task(plan.settings, 3), plan.settings)
    steps = Steps(cluster, state, plan.training_feed(), plan.settings)
    collectors = plan.validator(cluster, state, NOTHING, Limits(99, 0)).scorers[0].collectors
    work = [
        (lambda batch: steps._replica_step(batch, tf.constant(True)), plan.training_feed().batches(0, host)),
        *((each.values_of, each.feed.batches(host)) for each in collectors.values()),
    ]
    for replica_work, batches in work:
        assert all(spec.shape.is_fully_defined() and spec.dtype != tf.string for spec in batches.element_spec.values())
        compiled = tf.function(replica_work, jit_compile=True, autograph=False).get_concrete_function(
            batches.element_spec
        )
        assert all(output.shape.is_fully_defined() for output in compiled.outputs)
        assert not [
            node.op for node in operations(compiled) if "Summary" in node.op or "DT_STRING" in str(node.attr.get("T"))
        ]
        outputs = tf.nest.flatten(compiled(next(iter(batches))))
        assert all(tf.reduce_all(tf.math.is_finite(output)) for output in outputs if output.dtype.is_floating)
    assert state.optimizer.iterations == 1
