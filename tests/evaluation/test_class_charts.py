"""The charts and the table by class."""

import base64
import re
from xml.etree import ElementTree

import numpy as np

from evenstep.datasets.photos.photo import Photo
from evenstep.evaluation.class_charts import MOST_SHOWN, confusion_chart, shown_classes
from evenstep.evaluation.predictions import Predictions


def predictions(labels, predicted, names):
    rows = {"labels": np.array(labels), "predicted": np.array(predicted), "top1": np.equal(labels, predicted) * 1.0}
    return Predictions([Photo.of("")] * len(labels), rows, names)


def texts_of(chart):
    svg = ElementTree.fromstring(base64.b64decode(re.search('base64,(.*)"', chart)[1]))
    return [each.text for each in svg.iter("{http://www.w3.org/2000/svg}text")]


def test_of_a_thousand_classes_the_most_confused_are_shown_side_by_side():
    labels = np.repeat(np.arange(1000), 5)
    predicted = np.where(np.arange(5000) % 50 == 0, (labels + 333) % 1000, labels)
    predicted[labels == 700], predicted[np.flatnonzero(labels == 3)[:4]] = 12, 700
    shown = shown_classes(labels, predicted)
    assert len(shown) <= MOST_SHOWN and set(shown[:3]) == {3, 12, 700}
    texts = texts_of(confusion_chart(predictions(labels, predicted, [f"class {n}" for n in range(1000)])))
    assert texts.count("class 700") == 2 and "any other class" in texts and len(texts) < 150


def test_class_names_stay_text():
    texts = texts_of(confusion_chart(predictions([0, 1, 2], [1, 1, 2], ["$x^$ <b>", "猫\x01", "_\\frac"])))
    assert {"$x^$ <b>", "猫?", "_\\frac"} <= set(texts)


def test_precision_and_recall_by_class():
    header, *rows = predictions([0, 0, 0, 1, 3], [0, 1, 1, 1, 2], "abcd").tables()["per_class.csv"]
    shares = [(row[header.index("precision")], row[header.index("recall")]) for row in rows]
    assert shares == [("1.0000", "0.3333"), ("0.3333", "1.0000"), ("0.0000", ""), ("", "0.0000")]
