"""The describer, which `index`, `search`, `embed` and the Python API share."""

import numpy as np
import pytest
import tensorflow as tf

from evenstep.base.tf_internals import without_fusing_ops
from evenstep.inference.model import open_model
from evenstep.models import descriptors
from evenstep.retrieval import describing
from evenstep.retrieval.describing import Describer
from evenstep.settings.inference import ModelChoice
from tests.shortcuts import unoptimised_graphs


def test_batches_and_new_sizes_share_one_trace_and_one_result(released, monkeypatch):
    traces, describe = [], descriptors.describe
    monkeypatch.setattr(descriptors, "describe", lambda *arguments: traces.append(1) or describe(*arguments))
    sizes = [(40, 40), (40, 60), (80, 80), (90, 30), (20, 30), (33, 33), (7, 300)]
    photos = [np.random.default_rng(n).integers(0, 256, (*size, 3), np.uint8) for n, size in enumerate(sizes)]
    describer = Describer(open_model(ModelChoice(logdir=str(released / "delg"))))
    with unoptimised_graphs():
        junk, *batched = describer.describe_all([b"junk", *photos])
        alone = [describer.embed([photo])[0] for photo in photos]
    np.testing.assert_allclose(batched, alone, atol=1e-5)
    assert "not a JPEG" in junk and len(traces) == 1 and np.abs(alone[0] - alone[2]).max() > 1e-4


@pytest.mark.parametrize(("room", "expected"), [(99, [[0, 2, 4], [1, 3], [5]]), (8, [[0, 2], [1, 3], [4], [5]])])
def test_photos_wait_for_others_of_their_size_while_there_is_room(monkeypatch, room, expected):
    monkeypatch.setattr(describing, "_BATCH_PHOTOS", 3)
    monkeypatch.setattr(describing, "_MOST_WAITING_BYTES", room)
    photos = [np.zeros(size, np.uint8) for size in (5, 2, 5, 2, 5, 1)]
    batches = [list(batch) for batch in describing._batches(photos)]
    assert batches == expected


def test_fusing_is_off_only_within_the_block():
    def is_off():
        graph = tf.function(lambda: tf.function(tf.ones)([])).get_concrete_function().graph
        [call] = (op for op in graph.get_operations() if "PartitionedCall" in op.type)
        options = tf.compat.v1.ConfigProto.FromString(call.get_attr("config_proto")).graph_options.rewrite_options
        return options.remapping == options.OFF

    with without_fusing_ops():
        assert is_off()
    assert not is_off()
