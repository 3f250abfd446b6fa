"""`predict`: one JSON line per image, with its likeliest class."""

from ..base.console import print_json
from ..settings.inference import PredictSettings
from ..workflows.prediction import predict


def run(settings: PredictSettings) -> None:
    for prediction in predict(settings):
        print_json(prediction)
