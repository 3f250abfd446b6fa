"""`score`: the benchmarks' own metrics from files of results, in percent."""

from ..base.console import print_json
from ..scoring.benchmarks import score
from ..settings.retrieval import ScoreSettings


def run(settings: ScoreSettings) -> None:
    groups = score(settings).items()
    print_json({name: {key: round(100 * value, 2) for key, value in each.items()} for name, each in groups})
