"""`index`: describe a collection of photos, to search it."""

from ..base.console import counted
from ..retrieval.indexing import index
from ..settings.retrieval import IndexSettings


def run(settings: IndexSettings) -> None:
    done = index(settings)
    others = {"moved": done.moved, "relabelled": done.relabelled, "removed": done.removed}
    counts = [f"{done.added:,} added now", *(f"{count:,} {what}" for what, count in others.items() if count)]
    print(f"{settings.index_path}: {counted(done.photos, 'photo')}, {', '.join(counts)}, {done.stale:,} stale")
