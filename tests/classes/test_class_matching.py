"""Classes are matched by name wherever both sides have names."""

import numpy as np
import pytest

from evenstep.classes.matching import UNKNOWN, match_classes, wordnet_ids
from evenstep.datasets.records.indexer import Indexer
from evenstep.datasets.sets.opening import open_run_data
from evenstep.inference.model import open_model
from evenstep.inference.weight_sources import open_weights
from evenstep.models.tasks.registry import build_task
from evenstep.models.weights.loading import load_weights
from evenstep.settings.inference import ModelChoice
from evenstep.settings.train import TrainSettings
from tests.harness import evenstep, printed, user_error
from tests.samples import dot, example, write_photos, write_shard

IMAGENET = ["tench, Tinca tinca", "goldfish, Carassius auratus", "crane", "crane", *map("c{}".format, range(995))]
IMAGENET.append("toilet tissue, toilet paper")


@pytest.mark.parametrize(
    ("names", "known", "numbers"),
    [
        (["dog", "cat"], ["cat", "dog", "emu"], [1, 0]),
        (["cat", "Dog"], ["cat", "dog"], [0, UNKNOWN]),
        (["0", "2"], ["0", "1", "2"], [0, 2]),
        (["0", "1"], ["1", "2"], [UNKNOWN, 0]),
        (["0", "1"], ["cat", "dog"], None),
        (["cat", "dog"], ["LABEL_0", "LABEL_1"], None),
        (["n01443537", "n15075141", "tench", "crane"], IMAGENET, [1, 999, 0, UNKNOWN]),
        (["n01443537"], [*map(str, range(1000))], [1]),
        (["n01443537"], wordnet_ids(), [1]),
        (IMAGENET, IMAGENET, list(range(1000))),
    ],
)
def test_names_are_matched(names, known, numbers):
    assert match_classes(names, known) == numbers


@pytest.mark.parametrize("flag", ["logdir", "init_from"])
def test_fewer_classes_in_another_order_score_as_predict_does(released, flag):
    model, photos = {flag: released / "classifier"}, write_photos(released / "new", {"red": 8, "green": 8}, seed=1)
    (released / "names.txt").write_text("red\nunused\ngreen\n")
    evenstep("build", source=photos, output_directory=released / "two", labels=released / "names.txt")
    hits = [f"/{row['label']}/" in row["path"] for row in printed("predict", images=photos, **model)]
    [scores] = printed("eval", validation_file_pattern=released / "two/train-*", **model)
    assert scores["top1"] == np.mean(hits) > 0.5
    (released / "two/labels.txt").write_text("reed\nunused\ngreen\n")
    message = user_error("eval", validation_file_pattern=released / "two/train-*", **model)
    assert "'reed'. Did you mean red?" in message and "unused" not in message


def test_every_set_of_a_run_gets_one_numbering(tmp_path):
    def shard(name, classes):
        (tmp_path / name).mkdir()
        (tmp_path / name / "labels.txt").write_text("\n".join(classes))
        return write_shard(tmp_path / name / "s", [example(image=dot(ord(c)), label=n) for n, c in enumerate(classes)])

    sets = {"train": ("abc", "db"), "validation": ("ca",), "query": ("yx",), "index": ("xyz",)}
    patterns = {f"{role}_file_pattern": tuple(shard(each, each) for each in lists) for role, lists in sets.items()}
    data = open_run_data(TrainSettings(**patterns), Indexer())
    labels = {title: records.labels[:, 0].tolist() for title, records in data.by_title.items()}
    assert data.classes.names == list("abcd") and sorted(labels.pop("training")) == [0, 1, 1, 2, 3]
    assert labels == {"validation": [2, 0], "query": [1, 0], "index": [0, 1, 2]}


def test_a_head_is_loaded_in_the_order_of_the_new_classes(released):
    source = open_model(ModelChoice(logdir=str(released / "classifier")))
    task = build_task(TrainSettings(**vars(source.settings) | {"num_classes": 2}), 3)
    assert not load_weights(task, open_weights(str(released / "classifier")), "", ["red", "blue"]).new
    np.testing.assert_array_equal(task.head.kernel, source.task.head.kernel.numpy()[:, [2, 0]])
