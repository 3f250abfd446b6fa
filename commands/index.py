"""`index`: describe a collection of photos, to search it."""

from ..base.console import counted
from ..settings.retrieval import IndexSettings
from ..workflows.search.indexing import index


def run(settings: IndexSettings) -> None:
    photos, added = index(settings)
    print(f"{settings.index_path}: {counted(photos, 'photo')}, {added:,} added now")
