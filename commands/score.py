"""`score`: the benchmarks' own metrics from files of results, in percent."""

from ..base.console import print_json
from ..settings.retrieval import ScoreSettings
from ..workflows.search.scoring import score


def run(settings: ScoreSettings) -> None:
    groups = score(settings).items()
    print_json({name: {key: round(100 * value, 2) for key, value in each.items()} for name, each in groups})
