"""The photos that a run has learnt, by itself or through its starting weights and its teacher: LOGDIR/learnt/.

`own.npz` holds those of its training data. `inherited.npz` holds those of the runs behind it. If one is missing, it is
worked out from what is still there. `excluded.npz` holds those that --exclude left out of its source.
"""

import contextlib
import dataclasses
import io
import os

from ..base.console import notice
from ..base.errors import UserError, reason
from ..base.files import storage
from ..base.files.arrays import DAMAGE, read_arrays, write_arrays
from ..datasets.photos.learnt import NOTHING, Learnt
from ..datasets.records.identities import identities_in
from ..datasets.records.indexer import Indexer
from ..datasets.records.record_set import RecordSet
from ..datasets.sets.opening import open_run_data
from ..models.weights import hub
from ..settings.data_refs import without_scored_sets
from ..settings.train import TrainFlags
from ..trainer.logdir.config import read_config
from .weight_sources import logdir_around, our_config

FORMAT_VERSION = 1
FOLDER, OWN, INHERITED, EXCLUDED = "learnt", "own.npz", "inherited.npz", "excluded.npz"


def learnt_by(logdir: str, descendants: frozenset[str] = frozenset()) -> Learnt:
    """Of weights that evenstep did not train, which have no logdir, nothing is known."""
    if not logdir or logdir in descendants or not (config := read_config(logdir)):
        return NOTHING
    own = NOTHING if config.settings.fake_data else read(logdir, OWN) or _worked_out(logdir)
    return own | (read(logdir, INHERITED) or inherited_by(config.settings, descendants | {logdir}))


def inherited_by(flags: TrainFlags, descendants: frozenset[str] = frozenset()) -> Learnt:
    learnt = NOTHING
    for weights in (flags.weight_source, flags.teacher):
        if weights and not hub.is_on_hub(weights) and our_config(logdir := logdir_around(weights)):
            learnt |= learnt_by(logdir, descendants)
    return learnt


def training_records(logdir: str) -> RecordSet | None:
    """None unless they are still there, and as they were."""
    if not (config := read_config(logdir)) or not config.training_digest:
        return None
    flags = without_scored_sets(dataclasses.replace(config.settings, logdir=logdir))
    with contextlib.suppress(UserError), contextlib.redirect_stderr(io.StringIO()):  # Training has said it all.
        if (records := open_run_data(flags, Indexer()).train).digest == config.training_digest:
            return records
    return None


def has(logdir: str, name: str) -> bool:
    return storage.exists(os.path.join(logdir, FOLDER, name))


def read(logdir: str, name: str) -> Learnt | None:
    path = os.path.join(logdir, FOLDER, name)
    try:
        stored = read_arrays(path, FORMAT_VERSION)
        return Learnt(stored["identities"], frozenset(stored["sides"].tolist()))
    except storage.ABSENT:
        return None
    except DAMAGE as error:
        raise UserError(
            f"{path} is damaged or from a later evenstep: {reason(error)}. Restore it, or remove it to have it worked "
            "out from the training data."
        ) from None


def write(logdir: str, name: str, learnt: Learnt | None) -> None:
    """None removes what an earlier start has left."""
    path = os.path.join(logdir, FOLDER, name)
    with storage.failing_as(f"Cannot write {path}", "Free some space, and run the command again."):
        if learnt is None:
            storage.remove(path)
        else:
            write_arrays(path, FORMAT_VERSION, identities=learnt.identities, sides=sorted(learnt.sides))


def _worked_out(logdir: str) -> Learnt:
    if (records := training_records(logdir)) is not None:
        return identities_in(records).as_learnt()
    notice(f"{logdir} has no record of the photos that it learnt, and its training data is gone, so none is left out.")
    return NOTHING
