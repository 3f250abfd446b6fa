"""What is printed is strict JSON."""

import json

import numpy as np

from evenstep.base.files.json_data import to_json


def test_what_is_not_finite_is_printed_as_null():
    assert json.loads(to_json({"a": [float("nan"), {"b": -np.inf}], "c": 1.5})) == {"a": [None, {"b": None}], "c": 1.5}
