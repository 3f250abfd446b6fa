"""`train`: start a run, or go on from its newest sound checkpoint."""

import contextlib
import functools

from base.console import say
from base.locking import Lease
from base.signals import Stopped, StopRequest, deferring_stop
from commands.retrieval_scores import RetrievalScorer
from commands.train_plan import Plan, plan_run
from commands.train_summary import print_result, say_summary
from settings.request import TrainRequest
from trainer import hardware, logdir
from trainer.bad_records import BadRecords
from trainer.best import Best
from trainer.checkpoints import Checkpoints
from trainer.cluster import Cluster
from trainer.history import History
from trainer.loop import Loop
from trainer.profiling import Profiler
from trainer.progress import Progress
from trainer.resume_rules import announce_changes
from trainer.run_config import write_config
from trainer.state import TrainState
from trainer.validation import Validator


def run(request: TrainRequest) -> None:
    asked = request.for_new_run()
    with hardware.connect(asked) as cluster, contextlib.ExitStack() as stack:
        with cluster.together("start"):
            lease = stack.enter_context(logdir.claimed(asked.logdir)) if cluster.is_chief else None
            if cluster.is_chief:
                plan = plan_run(request, cluster)
        with cluster.together("start"):  # The others go second, to find the index that the chief has made.
            if not cluster.is_chief:
                plan = plan_run(request, cluster)
            hardware.configure(cluster, plan.settings, plan.data.reads_local_files)
        cluster.require_agreement(plan.shared_facts())
        step = plan.first_step
        if step < plan.cadence.end or plan.owes_validation:
            step = _train(plan, cluster, lease)
        elif step >= plan.settings.max_iters:
            say(f"This run is already finished. A --max_iters above {step} extends it.")
        else:
            say(f"This run has already reached --stop_at={plan.settings.stop_at}.")
        if cluster.is_chief:
            print_result(plan, step)


def _train(plan: Plan, cluster: Cluster, lease: Lease | None) -> int:
    """Returns the step reached."""
    settings = plan.settings
    with deferring_stop() as stop_request, contextlib.ExitStack() as stack:
        state, loaded = plan.new_state(cluster)
        if cluster.is_chief:
            config = announce_changes(plan.earlier, plan.config, plan.first_step) if plan.earlier else plan.config
            with logdir.writing_to(settings.logdir):
                write_config(settings.logdir, config)
        say_summary(plan, cluster, state, loaded)
        loop = _assemble(plan, cluster, lease, state, stop_request, stack)
        loop.run(plan.owes_validation)
    if loop.stop_signal:
        say(f"Step {loop.step} is saved. The same command goes on from there." if loop.step else "No step was taken.")
        raise Stopped(loop.stop_signal)
    return loop.step


def _assemble(
    plan: Plan, cluster: Cluster, lease: Lease | None, state: TrainState, stop: StopRequest, stack: contextlib.ExitStack
) -> Loop:
    settings, step = plan.settings, plan.first_step
    checkpoints = Checkpoints(settings.logdir, state)
    if step:
        checkpoints.restore(step)
    history = best = None
    if cluster.is_chief:
        with logdir.writing_to(settings.logdir):
            checkpoints.start_after(step)
        history = stack.enter_context(contextlib.closing(History(settings.logdir)))
        history.start_after(step)
        if best_by := plan.best_by():
            best = Best(settings.logdir, state, *best_by, step)
    progress = stack.enter_context(contextlib.closing(Progress(settings, step, plan.cadence.end, not cluster.is_chief)))
    profiler = Profiler(settings, cluster.is_chief, range(step + 1, plan.cadence.end + 1))
    stack.callback(profiler.close)

    @functools.cache
    def validator_of(limit: int) -> Validator:
        feeds, for_retrieval = (make(limit, cluster.replicas) for make in (plan.validation_feeds, plan.retrieval_feeds))
        scorers = [RetrievalScorer(cluster, state.task, for_retrieval)] if for_retrieval else []
        return Validator(cluster, state.task, state.average, feeds, settings, scorers)

    return Loop(
        cluster=cluster,
        state=state,
        cadence=plan.cadence,
        feed=plan.training_feed(),
        validator_at=lambda step: validator_of(plan.validation_limit(step)),
        bad_records=BadRecords(cluster, settings.logdir, settings.max_bad_records, plan.data.describe_flawed(), step),
        checkpoints=checkpoints,
        lease=lease,
        history=history,
        best=best,
        progress=progress,
        profiler=profiler,
        stop_request=stop,
        step=step,
    )
