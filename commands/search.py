"""`search`: one JSON line per query, with the photos of the index that are most like it."""

from ..base.console import print_json
from ..settings.retrieval import SearchSettings
from ..workflows.search.searching import search


def run(settings: SearchSettings) -> None:
    for answer in search(settings):
        print_json(answer)
