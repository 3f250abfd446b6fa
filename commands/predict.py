"""`predict`: one JSON line per image, with its likeliest class."""

from ..base.console import print_json
from ..inference.prediction import predict
from ..settings.inference import PredictSettings


def run(settings: PredictSettings) -> None:
    for prediction in predict(settings):
        print_json(prediction)
