"""The functions and classes of `evenstep_api`. Each imports its workflow late, since that loads TensorFlow."""

import contextlib
import functools
import os
import signal
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from .. import flags
from ..base.console import notice, say
from ..base.errors import UsageError, UserError, explaining_system_errors
from ..base.runtime import borrowing_tensorflow, reading_users_files
from ..base.signals import Stopped
from ..settings.inference import ModelChoice
from ..settings.layers import TrainRequest
from ..settings.options import options_of
from ..settings.retrieval import SearchSettings
from .keywords import with_keywords_of

if TYPE_CHECKING:
    import numpy as np

    from ..datasets.building.builder import Built
    from ..datasets.photos.photo import Photo
    from ..inference.model import TrainedModel
    from ..retrieval.indexing import Indexed
    from ..retrieval.searcher import Searcher
    from ..retrieval.updating import Changes


class _Borrowing:
    """When calls in several threads overlap, the first notes the process's state and the last puts it back."""

    def __init__(self) -> None:
        self._lock, self._calls, self._state = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls:
                self._state.enter_context(reading_users_files())
                self._state.enter_context(borrowing_tensorflow())
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._state.close()


_borrowing = _Borrowing()


@contextlib.contextmanager
def session() -> Iterator[None]:
    """Loads TensorFlow and explains system errors as `main` does, and restores the process's state afterwards."""
    try:
        with _borrowing, explaining_system_errors():
            yield
    except Stopped as stop:  # The run is saved, so the caller's own handler may now have the signal.
        signal.raise_signal(stop.signal_number)
        raise KeyboardInterrupt from None


@with_keywords_of("build")
def build(**keywords: Any) -> "Built":
    """Turns images into records. Returns the `patterns` and `examples` of each split, and the `class_names`."""
    settings = flags.from_keywords("build", keywords)
    with session():
        from ..commands import build as building

        return building.build(settings)


@with_keywords_of("train")
def train(**keywords: Any) -> dict[str, Any]:
    """Trains or resumes a run, and returns the last line of its metrics.jsonl. Workers other than the chief get {}."""
    request = flags.from_keywords("train", keywords)
    with session():
        from ..commands import train as training

        if not (result := training.train(request)):
            return {}
        say("\n".join(training.closing_lines(result)))
        return result.metrics


@with_keywords_of("eval")
def evaluate(**keywords: Any) -> dict[str, Any]:
    """Returns the scores that `eval` prints."""
    settings = flags.from_keywords("eval", keywords)
    with session():
        from ..evaluation import evaluating

        report = evaluating.evaluate(settings)
        try:
            report.write()
        except UserError as error:  # The scores may have taken hours.
            notice(str(error))
        return report.scores


@with_keywords_of("compare")
def compare(*logdirs: Any, **keywords: Any) -> list[dict[str, Any]]:
    """Takes the runs one by one or as a list, and returns the lines that `compare` prints."""
    runs = [run for each in logdirs for run in (each if isinstance(each, list | tuple) else [each])]
    settings = flags.from_keywords("compare", keywords | ({"runs": runs} if runs else {}))
    with session():
        from ..commands import compare as comparing

        return comparing.compare(settings)


@with_keywords_of("replay")
def replay(**keywords: Any) -> dict[str, Any]:
    """Returns the line that `replay` prints."""
    settings = flags.from_keywords("replay", keywords)
    with session():
        from ..commands import replay as replaying

        return replaying.replay(settings)


@with_keywords_of("audit")
def audit(**keywords: Any) -> list[dict[str, Any]]:
    """Returns the rows of findings.csv."""
    settings = flags.from_keywords("audit", keywords)
    with session():
        from ..commands import audit as auditing

        rows, summary = auditing.audit(settings)
        say(summary)
        return rows


@with_keywords_of("export")
def export(**keywords: Any) -> str:
    """Returns what `export` prints: what was written, and how well it agrees with the model."""
    settings = flags.from_keywords("export", keywords)
    with session():
        from ..commands import export as exporting

        return exporting.export(settings)


def load(source: str | os.PathLike[str], **keywords: Any) -> "Model":
    """Opens whatever --init_from takes. The keywords are those flags of `predict` that choose the model."""
    given = flags.read_keywords("predict", keywords | {"init_from": source})
    devices = given.pop("num_devices", 0)
    if misplaced := given.keys() & flags.COMMANDS["predict"].own_options.keys() - options_of(ModelChoice).keys():
        raise UsageError(f"{min(misplaced)} is an argument of the model's `predict`, not of `load`.")
    own = {name: given.pop(name) for name in options_of(ModelChoice) if name in given}
    with session():
        from ..inference.model import open_model
        from ..inference.weight_sources import our_config

        # Opened as a run, it has its plugins and a choice of checkpoints.
        if not given and our_config(own["init_from"]):
            own["logdir"] = own.pop("init_from")
        return Model(open_model(ModelChoice.from_flags(own | {"request": TrainRequest(given)}), devices))


@with_keywords_of("index")
def index(**keywords: Any) -> "Indexed":
    """Starts an index or brings one up to date. Returns the counts that `index` prints."""
    settings = flags.from_keywords("index", keywords)
    with session():
        from ..retrieval import indexing

        return indexing.index(settings)


def open_index(index_path: str | os.PathLike[str], plugin: Any = None) -> "Index":
    """Opens a folder that `index` made."""
    given = flags.read_keywords("search", {"index_path": index_path, "plugin": plugin})
    with session():
        from ..retrieval.searcher import Searcher

        return Index(Searcher(given["index_path"], given.get("plugin", ())))


class Model:
    """Its methods take an image or a list of them: paths, folders, globs, bytes, Pillow images or uint8 arrays."""

    def __init__(self, model: "TrainedModel") -> None:
        from ..inference.describer import Describer
        from ..inference.prediction import Predictor

        # Each is made at its first use, since not every model can both classify and describe.
        self._predictor = functools.cache(functools.partial(Predictor, model))  # By batch size and folder.
        self._describer = functools.cache(functools.partial(Describer, model))
        self._model = model
        self.class_names = list(model.class_names)

    def predict(
        self, images: Any, top_k: int = 1, batch_size: int = 32, min_score: float | None = None, heat_maps: Any = None
    ) -> list[dict[str, Any]]:
        """The lines of `predict`. An image that is no file has None for its `path`."""
        keywords = {"top_k": top_k, "batch_size": batch_size, "min_score": min_score, "heat_maps": heat_maps}
        given = flags.read_keywords("predict", keywords)
        with session():
            predictor = self._predictor(given.pop("batch_size", 32), given.pop("heat_maps", ""))
            return list(predictor.predict(_photos(images), **given))

    def embed(self, images: Any) -> "np.ndarray":
        """The descriptors that `index` would store: a row of unit length for each image."""
        with session():
            return self._describer().embed(_photos(images))


class Index:
    """Each call sees the index as it is on the disk then. Threads may share it."""

    def __init__(self, searcher: "Searcher") -> None:
        self._searcher = searcher

    def __len__(self) -> int:
        with self._searcher.current() as stored:
            return len(stored)

    def search(
        self, images: Any, top_k: int = 10, rerank: int = 0, expand: int = 0, min_score: float | None = None
    ) -> list[dict[str, Any]]:
        """The lines of `search`, for images as a `Model` takes them."""
        numbers = {"top_k": top_k, "rerank": rerank, "expand": expand, "min_score": min_score}
        wanted = SearchSettings(**flags.read_keywords("search", numbers))
        problems: dict[int, str] = {}
        with session():
            from ..datasets.photos.finding import raise_unreadable

            queries = _photos(images)
            answers = list(self._searcher.search(queries, wanted, problems))
            raise_unreadable(queries, problems, "answer")
            return answers

    def embed(self, images: Any) -> "np.ndarray":
        """The descriptors that this index would store, with its own scales and `max_side`."""
        with session():
            return self._searcher.describer.embed(_photos(images))

    def add(self, images: Any, labels: Any = None, names: Any = None) -> "Changes":
        """`labels` is one for all, or one for each image. An image that is no file needs a name, for its `path`."""
        with session():
            from ..retrieval.photos import named_photos

            photos = named_photos(_photos(images), labels, names)
            with self._searcher.updating() as update:
                update.add(photos)
            return update.changes

    def remove(self, paths: Any) -> "Changes":
        """Drops photos by their paths, names or folders. Their files are not touched."""
        is_one = isinstance(paths, str) or not isinstance(paths, Iterable)
        places = flags.read_keywords("index", {"remove": [paths] if is_one else [*paths]})
        with session(), self._searcher.updating() as update:
            update.remove(places["remove"])
        return update.changes

    def prune(self) -> "Changes":
        """Brings the index up to date with its sources and its other files, as `index --prune` does."""
        with session(), self._searcher.updating() as update:
            from ..retrieval.mirroring import mirror

            mirror(update, {}, prune=True)
        return update.changes


def _photos(images: Any) -> list["Photo"]:
    from ..datasets.photos.finding import as_photos

    return as_photos(images)
