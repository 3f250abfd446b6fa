"""`predict`: one JSON line per image, with its likeliest class."""

from ..base.console import print_json
from ..datasets.photos.finding import find_photos
from ..inference.model import open_model
from ..inference.prediction import Predictor
from ..settings.inference import PredictSettings


def run(settings: PredictSettings) -> None:
    photos, model = find_photos(settings.images), open_model(settings, settings.num_devices)
    predictor = Predictor(model, settings.batch_size, settings.heat_maps)
    for prediction in predictor.predict(photos, settings.top_k, settings.min_score):
        print_json(prediction)
