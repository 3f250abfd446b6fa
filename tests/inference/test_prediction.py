"""`predict`."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.harness import (
    evenstep,
    metrics,
    printed,
    user_error,
)
from tests.samples import read_examples


def test_predict_agrees_with_validation_and_continues_past_bad_files(delg_run, photos, records, tmp_path):
    rows = {row["path"]: row for row in printed("predict", logdir=delg_run, images=photos, top_k=3)}
    assert len(rows) == 54 and all(
        sum(each["score"] for each in row["top"]) == pytest.approx(1, abs=1e-5) for row in rows.values()
    )
    held_out = [photos / each["image/id"].decode() for each in read_examples(records, "validation")]
    accuracy = np.mean([rows[str(path)]["label"] == path.parent.name for path in held_out])
    assert accuracy == pytest.approx(metrics(delg_run)[-1]["validation/top1"])

    (tmp_path / "a.jpg").write_text("<html>")
    Image.open(photos / "red/0.jpg").save(tmp_path / "b.tiff")
    result = evenstep("predict", logdir=delg_run, images=tmp_path / "*", status=1)
    assert (
        json.loads(result.out)["label"] == rows[str(photos / "red/0.jpg")]["label"]
        and "a.jpg: not a JPEG" in result.err
    )
    assert "only of 3, 6, 9" in user_error("predict", logdir=delg_run, images=photos, checkpoint=4)
    assert "no --ema_decay" in user_error("predict", "--ema", logdir=delg_run, images=photos)
