"""`recipes`: list the recipes that come with evenstep."""

from ..settings.layers import TrainRequest
from ..settings.recipes import recipes_text


def run(_: TrainRequest) -> None:
    print(recipes_text())
