"""Records what a run learns, and makes the validators that leave it out."""

import contextlib
import functools
from collections.abc import Callable

from ..base.signals import StopRequest
from ..datasets.photos.learnt import NOTHING
from ..datasets.records.identities import identities_in
from ..evaluation.validation import Limits
from ..inference import lineage
from ..inference.lineage import INHERITED, OWN
from ..trainer.distribute.cluster import Cluster
from ..trainer.step.state import TrainState
from ..trainer.validation import Validator
from .planned_run import Plan


def record_learnt(plan: Plan) -> None:
    """All that is known without decoding. A new run replaces what a start that never saved has left."""
    logdir = plan.settings.logdir
    if plan.inherited or not lineage.has(logdir, INHERITED):
        lineage.write(logdir, INHERITED, plan.inherited or lineage.inherited_by(plan.settings))
    if plan.inherited or not lineage.has(logdir, OWN):
        lineage.write(logdir, OWN, plan.own_learnt)


def complete_learnt(plan: Plan, stop: StopRequest) -> None:
    """For records that `build` did not write, this decodes them all. A signal leaves that for later."""
    if plan.train and not lineage.has(logdir := plan.settings.logdir, OWN):
        with contextlib.suppress(InterruptedError):
            lineage.write(logdir, OWN, identities_in(plan.train, lambda: stop.signal_number).as_learnt())


def validators(
    plan: Plan, cluster: Cluster, state: TrainState, stop: StopRequest
) -> Callable[[int, bool], Validator | None]:
    """For `Loop.validator_at`. All processes make the same ones at the same steps, as the chief decides."""
    logdir = plan.settings.logdir

    @functools.cache
    def made(limits: Limits, knows_own: bool) -> Validator:
        own, inherited = lineage.read(logdir, OWN) if knows_own else None, lineage.read(logdir, INHERITED)
        return plan.validator(cluster, state, (own or NOTHING) | (inherited or NOTHING), limits)

    def validator_at(step: int, is_whole: bool) -> Validator | None:
        with cluster.together("record which photos the run learns"):
            if step and cluster.is_chief:
                complete_learnt(plan, stop)
        knows_own = bool(cluster.exchange([cluster.is_chief and lineage.has(logdir, OWN)]).any())
        return made(plan.limits(is_whole), knows_own) if knows_own or not step else None

    return validator_at
