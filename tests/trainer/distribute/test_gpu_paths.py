"""The graphs that GPUs would get, traced on logical CPUs and checked against TensorFlow's kernel registries."""

import collections
import contextlib
import functools
import itertools

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels
from tensorflow.python.ops.resource_variable_ops import UninitializedVariable

from evenstep import flags
from evenstep.base.runtime import borrowing_tensorflow, load_tensorflow
from evenstep.datasets.photos.learnt import NOTHING
from evenstep.evaluation.validation import Limits
from evenstep.models.tasks.delf import Delf
from evenstep.planning.plan import plan_run
from evenstep.trainer.distribute import devices, strategies
from evenstep.trainer.distribute.cluster import Cluster
from evenstep.trainer.step.accumulation import Accumulator
from evenstep.trainer.step.steps import Steps
from tests.harness import arguments, config, dry_run, slow_cases
from tests.shortcuts import shared_preprocessing

TASKS = {
    "delg": {"optimizer": "adamw", "ema_decay": 0.9, "mixup_alpha": 1, "freeze": "l3a/", "lr_schedule": "step"},
    "delf": {"delg_global_features": False, "optimizer": "lars", "micro_batch_size": None},
    "classify": {"task": "classify", "backbone": "vit_mu8", "optimizer": "lamb", "dropout_rate": 0.1},
}
RAND_AUGMENT = "decode_jpeg_and_inception_crop(32)|flip_lr|randaug(2, 10)|value_range(-1, 1)"
BACKBONES = {
    "vit_mu8": "depth=2,pool=attention,unpooled_token=true,registers=2,first_norm=true,quick_gelu=true,projection=8",
    "convnext_atto": "widths=[8,8,8,8],depths=[1,1,1,1],v2=true",
    "mobilenet_v3_small": "width_scale=0.25",
}
CALLS = {"PartitionedCall", "StatefulPartitionedCall", "While", "StatelessWhile"}
BRANCHES = {"If", "StatelessIf", "Case", "StatelessCase"}
FREE = {"Const", "Identity", "IdentityN", "NoOp", "Placeholder", "Reshape"}  # They launch no kernel.

pytestmark = pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow has no GPU kernels to list")


def prepared(replicas, **options):
    cluster = Cluster(tf.distribute.MirroredStrategy([f"CPU:{n}" for n in range(replicas)]), "GPU")
    with shared_preprocessing():
        plan = plan_run(flags.parse("train", arguments(logdir="unused", weight_decay=0.1, **options)), cluster)
    strategies.configure(cluster, plan.settings, True)
    return cluster, plan, plan.new_state(cluster)[0], plan.training_feed()


def traced_steps(replicas, **options):
    """The training step and the validation step."""
    with borrowing_tensorflow():
        cluster, plan, state, feed = prepared(replicas, **options)
        distribute = cluster.strategy.distribute_datasets_from_function
        batch = distribute(lambda host: feed.batches(0, host)).element_spec
        yield Steps(cluster, state, feed, plan.settings)._traced_step.get_concrete_function(
            batch, tf.TensorSpec([], tf.bool)
        )
        for collector in plan.validator(cluster, state, NOTHING, Limits(8, 0)).scorers[0].collectors.values():
            yield collector._next.get_concrete_function(iter(collector._batches))


def nodes_of(function):
    """Each op that runs, and whether XLA compiles it."""
    graph = function.graph.as_graph_def(add_shapes=True)
    library = {each.signature.name: each for each in graph.library.function}

    def walk(nodes, is_compiled):
        for node in nodes:
            yield node, is_compiled
            called = [each.func.name for each in node.attr.values() if each.func.name]
            for inner in (library[name] for name in called):
                yield from walk(inner.node_def, is_compiled or inner.attr["_XlaMustCompile"].b)

    return list(walk(graph.node, False))


@functools.cache
def registered(op):
    return kernels.get_registered_kernels_for_op(op).kernel


def has_kernel(node, is_compiled):
    def allows(constraint):
        given = node.attr[constraint.name]
        return set(given.list.type or [given.type]) <= set(constraint.allowed_values.list.type)

    places = ("XLA_GPU_JIT",) if is_compiled else ("GPU", "DEFAULT")
    return any(each.device_type in places and all(map(allows, each.constraint)) for each in registered(node.op))


def is_refused_under_determinism(node, is_compiled):
    is_frozen_norm = node.op.startswith("FusedBatchNormGrad") and not node.attr["is_training"].b
    return is_frozen_norm or (is_compiled and node.op.startswith("MaxPoolGrad"))


@pytest.fixture(scope="module", autouse=True)
def xla_kernels_registered():
    tf.function(tf.negative, jit_compile=True)(1.0)


CASES = list(itertools.product(TASKS, ("float32", "mixed_bfloat16", "mixed_float16"), ("xla", ""), ("exact", "")))


@pytest.mark.parametrize(
    "case", slow_cases(CASES, lambda case: case != ("delg", "mixed_float16", "xla", "exact")), ids="-".join
)
def test_every_op_has_a_gpu_kernel_and_nothing_branches(delg, small_delg, case):
    """DELG's cases cover the ResNet, so plain DELF's need not trace it again."""
    task, precision, xla, exact = case
    assert_runs_on_a_gpu((small_delg if task == "delf" else delg) | TASKS[task], precision, xla, exact)


@pytest.mark.slow
@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("case", [("mixed_bfloat16", "", "exact"), ("mixed_float16", "xla", "exact")], ids="-".join)
def test_so_has_every_op_of_the_other_backbones_and_of_stochastic_depth(delg, backbone, case):
    options = {
        "backbone": backbone,
        "backbone_options": BACKBONES[backbone],
        "drop_path": 0.1,
        "freeze": "stage1|encoder0",
    }
    assert_runs_on_a_gpu(delg | options, *case)


@pytest.mark.slow
@pytest.mark.parametrize(
    "head", [{"descriptor_loss": "multi_similarity"}, {"descriptor_loss": "supcon"}, {"sub_centers": 2}]
)
@pytest.mark.parametrize("case", [("float32", "", ""), ("mixed_float16", "xla", "exact")], ids="-".join)
def test_so_has_every_op_of_pair_losses_and_sampled_heads(delg, head, case):
    options = {"backbone": "mlp", "image_size": 4, "num_classes": 40, "class_sample_rate": 0.5}
    assert_runs_on_a_gpu(delg | options | head, *case)


def assert_runs_on_a_gpu(options, precision, xla, exact):
    options = options | {"precision": precision, "jit_compile": bool(xla), "deterministic": bool(exact)}
    for function in traced_steps(1, **options):
        nodes = [(node, is_compiled) for node, is_compiled in nodes_of(function) if node.op not in CALLS]
        assert any(is_compiled for _, is_compiled in nodes) or not xla
        assert not {(node.op, str(node.attr["T"])) for node, is_compiled in nodes if not has_kernel(node, is_compiled)}
        assert not [node.name for node, _ in nodes if node.op in BRANCHES]
        assert not [
            node.name for node, is_compiled in nodes if exact and is_refused_under_determinism(node, is_compiled)
        ]


@pytest.mark.slow
@pytest.mark.parametrize("task", ["delf", "classify"])
def test_a_teachers_ops_have_gpu_kernels(delg, delg_run, task):
    options = {"task": task, "teacher": delg_run, "image_size": 48, "precision": "mixed_float16", "deterministic": True}
    nodes = nodes_of(next(traced_steps(2, **delg | options)))
    assert ("ResizeBilinear", True) in [(node.op, is_compiled) for node, is_compiled in nodes]
    assert not {node.op for node, is_compiled in nodes if node.op not in CALLS and not has_kernel(node, is_compiled)}


@pytest.mark.slow
@pytest.mark.parametrize("deterministic", [False, True])
def test_under_xla_few_ops_stay_outside(delg, deterministic):
    """With 16 micro-batches a replica. The launches of compiled programs count too."""
    options = delg | {"backbone": "resnet50", "delg_embedding_layer_dim": 2048, "deterministic": deterministic}
    nodes = nodes_of(next(traced_steps(2, **options | {"batch_size": 128})))
    outside = collections.Counter(node.op for node, is_compiled in nodes if not is_compiled and node.op not in FREE)
    assert not {node.op for node, is_compiled in nodes if node.op not in CALLS and not has_kernel(node, is_compiled)}
    assert outside["CollectiveReduceV2"] >= 2 and outside.total() / 2 <= 50, outside


@pytest.mark.slow
def test_xla_knows_how_often_each_loop_runs(small_delg):
    """On a GPU, any other loop would send its predicate to the host at each turn."""
    with borrowing_tensorflow():
        cluster, plan, state, feed = prepared(
            1, **small_delg | TASKS["delg"] | {"pp_train": RAND_AUGMENT, "freeze": "first/"}
        )
        batch = next(iter(feed.batches(0, tf.distribute.InputContext())))
        compiled = Accumulator(cluster, state, feed, plan.settings)._own_part

        def program():
            return compiled.experimental_get_compiler_ir(batch, tf.constant(1.0), tf.constant(True))("optimized_hlo")

        lines = cluster.strategy.run(program).splitlines()
    loops = [line for line in lines if " while(" in line]
    assert any('"known_trip_count":{"n":"4"}' in line for line in loops)
    assert all("known_trip_count" in line for line in loops) and not any(" conditional(" in line for line in lines)


@contextlib.contextmanager
def huge_variables_without_memory(monkeypatch):
    """They get a shape and no value, so the model is built by tracing it rather than by running it."""

    def create(usual, initial_value, shape=None, **options):
        if shape is None and callable(initial_value):
            shape = tf.function(initial_value, autograph=False).get_concrete_function().output_shapes
        if shape is None or tf.TensorShape(shape).num_elements() < 10**8:
            return usual(initial_value=initial_value, shape=shape, **options)
        return UninitializedVariable(shape=shape, **options | {"dtype": tf.float32})

    def traced_once(task, images):
        monkeypatch.delattr(Delf, "__call__")
        return tf.function(task, autograph=False).get_concrete_function(images)

    monkeypatch.setattr(Delf, "__call__", traced_once, raising=False)
    with tf.variable_creator_scope(create):
        yield


@pytest.mark.slow
@pytest.mark.parametrize("deterministic", [False, True])
def test_a_head_of_a_million_classes_makes_no_tensor_past_the_range_of_int32(delg, deterministic, monkeypatch):
    """The two heads together have more, so they must never be joined."""
    options = delg | {"backbone": "resnet18", "delg_embedding_layer_dim": 2048, "num_classes": 10**6}
    with huge_variables_without_memory(monkeypatch):
        training, validation = traced_steps(2, deterministic=deterministic, **options)
    for function in (training, validation):
        shapes = [shape for node, _ in nodes_of(function) for shape in node.attr["_output_shapes"].list.shape]
        assert max(tf.TensorShape(shape).num_elements() or 0 for shape in shapes) == 2048 * 10**6 < 2**31
    assert any(node.op == "CollectiveReduceV2" for node, _ in nodes_of(training))


@pytest.mark.parametrize(
    ("capabilities", "precision"),
    [([(9, 0)], "mixed_bfloat16"), ([(8, 0), (7, 5)], "mixed_float16"), ([(6, 1)], "float32")],
)
def test_auto_precision_suits_the_oldest_gpu(monkeypatch, capabilities, precision):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: capabilities)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda each: {"compute_capability": each})
    assert devices.best_precision("GPU") == precision


def test_auto_precision_is_chosen_once_for_a_run(mlp, tmp_path, monkeypatch):
    for step, has_bfloat16 in enumerate((False, True), start=1):
        monkeypatch.setattr(devices, "computes_bfloat16", lambda has=has_bfloat16: has)
        dry_run(logdir=tmp_path, precision="auto", stop_at=step, **mlp)
    assert config(tmp_path)["precision"] == "float32" and devices.best_precision("CPU") == "mixed_bfloat16"


def test_gpus_give_memory_as_needed_and_blackwell_is_named(monkeypatch):
    grown = {}
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: ["a", "b"])
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", grown.__setitem__)
    load_tensorflow()
    assert grown == {"a": True, "b": True}
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda each: {"compute_capability": each})
    for capability, is_named in (((9, 0), False), ((12, 0), True)):
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda _, own=capability: [own])
        assert bool(devices.new_gpu_advice()) == is_named
