"""`prepare`: fetch and prepare every data set that the flags or the recipe name."""

from ..settings.layers import TrainRequest
from ..workflows.preparing import prepare


def run(request: TrainRequest) -> None:
    for each in prepare(request):
        sizes = ", ".join(f"{split} ({examples:,})" for split, examples in each.examples.items())
        print(f"{each.dataset}: {sizes} in {each.folder}" if each.folder else f"{each.dataset}: ready")
