"""`train`: start a run, or resume it."""

import contextlib
import dataclasses
import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator

from ..base.console import say
from ..base.files.locking import Lease
from ..base.signals import Stopped, StopRequest, deferring_stop
from ..datasets.photos.splits import TEST
from ..datasets.records.identities import LONG_WAIT
from ..models.backbones.registry import BACKBONES
from ..models.tasks.registry import TASKS
from ..planning.plan import connect, earlier_run, plan_run
from ..planning.planned_run import Plan
from ..planning.source_records import unused_splits
from ..planning.summary import say_summary
from ..planning.validating import complete_learnt, record_learnt, validators
from ..settings.data_refs import source_folder
from ..settings.layers import Choice, TrainRequest
from ..settings.train import TrainFlags, TrainSettings
from ..trainer.bad_records import BadRecords
from ..trainer.distribute import strategies
from ..trainer.distribute.cluster import Cluster
from ..trainer.distribute.topology import is_evaluator
from ..trainer.logdir import ownership
from ..trainer.logdir.best import Best, Record, gives_best, read_best
from ..trainer.logdir.calibration import store_calibration
from ..trainer.logdir.checkpoints import Checkpoints, newest_valid_step
from ..trainer.logdir.config import write_config
from ..trainer.logdir.history import History, MetricsFile, Row, is_validated
from ..trainer.logdir.resume_rules import announce_changes, fine_tuning_advice
from ..trainer.loop import Loop
from ..trainer.profiling import Profiler
from ..trainer.progress import Progress, describe_scores
from ..trainer.step.state import TrainState


@dataclasses.dataclass(frozen=True)
class TrainingResult:
    settings: TrainSettings
    step: int
    metrics: Row  # The last line of metrics.jsonl.
    best: Record | None
    first_metrics: Row  # The scores of the starting weights, if any were loaded.
    is_out_of_patience: bool
    gives_best: bool  # Whether other commands take its best weights, and not its newest.


def train(request: TrainRequest) -> TrainingResult | None:
    """Only the chief gets the result."""
    if request.flags.strategy != "mirrored" and is_evaluator():
        say("TF_CONFIG makes this process an evaluator, which has nothing to do: the workers validate as they train.")
        return None
    logdir = request.flags.logdir
    with connect(request) as cluster, contextlib.ExitStack() as stack:
        with cluster.together("start"):
            lease = stack.enter_context(ownership.claimed(logdir)) if cluster.is_chief else None
            if cluster.is_chief:
                plan = plan_in_logdir(request, cluster)
        chosen = json.loads(cluster.from_chief(json.dumps(plan.config.chosen).encode() if cluster.is_chief else b""))
        with cluster.together("start"):  # The others go second, to find the index that the chief has made.
            if not cluster.is_chief:
                settled = dataclasses.replace(request, chosen=tuple(Choice(**x) for x in chosen), is_settled=True)
                plan = plan_in_logdir(settled, cluster)
            strategies.configure(cluster, plan.settings, plan.data.reads_local_files)
        cluster.require_agreement(plan.shared_facts())
        step, is_out_of_patience = plan.first_step, plan.cadence.is_out_of_patience(plan.validations_without_gain)
        if plan.validation_pending or (step < plan.cadence.end and not is_out_of_patience):
            step, is_out_of_patience = _train(plan, cluster, lease)
        elif is_out_of_patience:
            count = plan.validations_without_gain
            longer = f", and a --max_iters above {step}," if step >= plan.settings.max_iters else ""
            say(f"This run is already finished. A --patience above {count} or of 0{longer} extends it.")
        elif plan.settings.is_head_alone:
            say(f"This run is already finished. {fine_tuning_advice(plan.settings)}")
        elif step >= plan.settings.max_iters:
            say(f"This run is already finished. A --max_iters above {step} extends it.")
        else:
            say(f"This run has already reached --stop_at={plan.settings.stop_at}.")
        if not cluster.is_chief:
            return None
        last, first = map(MetricsFile(logdir).last_row, (step, 0))
        takes_best = gives_best(logdir, plan.config)
        return TrainingResult(plan.settings, step, last, read_best(logdir, step), first, is_out_of_patience, takes_best)


def plan_in_logdir(request: TrainRequest, cluster: Cluster) -> Plan:
    logdir, earlier = request.flags.logdir, earlier_run(request)
    if not (first_step := newest_valid_step(logdir)):
        ownership.refuse_restart(logdir)
    shared_folder = logdir if cluster.hosts > 1 else ""
    return plan_run(request, cluster, earlier, first_step, shared_folder, owns_logdir=cluster.is_chief)


def _train(plan: Plan, cluster: Cluster, lease: Lease | None) -> tuple[int, bool]:
    """Returns the step reached, and whether --patience has run out."""
    settings = plan.settings
    with deferring_stop() as stop_request, contextlib.ExitStack() as stack:
        state, loaded = plan.new_state(cluster)
        if cluster.is_chief:
            config = announce_changes(plan.earlier, plan.config, plan.first_step) if plan.earlier else plan.config
            with ownership.writing_to(settings.logdir):
                record_learnt(plan)
                write_config(settings.logdir, config)
        say_summary(plan, cluster, state, loaded)
        plan.fit_head(cluster, state, stop_request)
        loop = _assemble(plan, cluster, lease, state, stop_request, stack)
        loop.run(plan.validation_pending)
        if cluster.is_chief:
            with ownership.writing_to(settings.logdir):
                store_calibration(settings.logdir, config, loop.step)
        if cluster.is_chief and (loop.step >= settings.max_iters or len(plan.train or ()) < LONG_WAIT):
            complete_learnt(plan, stop_request)  # If no validation has needed it. Others can still work it out.
    if loop.stop_signal:
        say(f"Step {loop.step} is saved. The same command resumes from there." if loop.step else "No step was taken.")
        cluster.leave()
        raise Stopped(loop.stop_signal)
    return loop.step, loop.is_out_of_patience


def _assemble(
    plan: Plan, cluster: Cluster, lease: Lease | None, state: TrainState, stop: StopRequest, stack: contextlib.ExitStack
) -> Loop:
    settings, step = plan.settings, plan.first_step
    checkpoints = Checkpoints(settings.logdir, state, cluster.saves_in_background(settings))
    if step:
        checkpoints.restore(step)
    history = best = None
    if cluster.is_chief:
        with ownership.writing_to(settings.logdir):
            checkpoints.start_after(step)
        history = stack.enter_context(contextlib.closing(History(settings.logdir)))
        history.start_after(step)
        if not step or plan.changes_steps:
            history.add_settings(step, settings)
        if best_by := plan.best_by():
            best = Best(settings.logdir, state, *best_by, step, plan.config.rules.start_competes)
    progress = stack.enter_context(contextlib.closing(Progress(settings, step, plan.cadence.end, not cluster.is_chief)))
    profiler = Profiler(settings, cluster.is_chief, range(step + 1, plan.cadence.end + 1))
    stack.callback(profiler.close)
    return Loop(
        cluster=cluster,
        state=state,
        cadence=plan.cadence,
        feed=plan.training_feed(),
        validator_at=validators(plan, cluster, state, stop),
        bad_records=BadRecords(
            cluster, settings.logdir, settings.max_bad_records, plan.data.describe_bad_records(), step
        ),
        checkpoints=checkpoints,
        lease=lease,
        history=history,
        best=best,
        chance_watch=plan.chance_watch() if cluster.is_chief else None,
        progress=progress,
        profiler=profiler,
        stop_request=stop,
        step=step,
        validations_without_gain=plan.validations_without_gain,
        plugin_writer=history.events.lend_writer() if history and (TASKS.has_added or BACKBONES.has_added) else None,
    )


def run(request: TrainRequest) -> None:
    if result := train(request):
        print("\n".join(closing_lines(result)))


def closing_lines(result: TrainingResult) -> Iterator[str]:
    step, row, length = result.step, result.metrics, result.settings.max_iters
    scores = f": {describe_scores(row)}" if row.get("step") == step and is_validated(row) else ""
    if step >= length:
        yield f"Finished at step {step}{scores}."
    elif result.is_out_of_patience:
        yield f"Finished at step {step} of {length}, since --patience={result.settings.patience} ran out{scores}."
    else:
        yield f"Stopped at step {step} of {length}{scores}. Run again without --stop_at to resume."
    if scores and is_validated(result.first_metrics):
        start = "The fitted head" if result.settings.fit_head else "The starting weights"
        yield f"{start} gave {describe_scores(result.first_metrics)}."
    if (best := result.best) and best.step != step and (result.gives_best or best.score != row.get(best.tag)):
        use = "other commands take" if result.gives_best else "--checkpoint=best picks"
        yield f"The best {best.tag} was {best.score:.2%}, at step {best.step}; {use} those weights."
    if result.settings.source:
        yield from _offer_test_split(result.settings)
    yield f"See the curves with:\n  {shlex.join([_tensorboard(), f'--logdir={result.settings.logdir}'])}"


def _offer_test_split(settings: TrainFlags) -> Iterator[str]:
    folder = source_folder(settings)
    if pattern := unused_splits(folder).get(TEST):
        flags = [f"--logdir={settings.logdir}", f"--validation_file_pattern={pattern}"]
        if settings.delg_global_features:  # Its test classes may be new ones.
            flags[1] = f"--source={settings.source}"
        yield f"Training has not used the source's test split. For scores, run:\n  evenstep eval {shlex.join(flags)}"


def _tensorboard() -> str:
    """The one installed with us, by its path if the environment is not activated."""
    own = os.path.join(os.path.dirname(sys.executable), "tensorboard")
    if not os.path.exists(own) or shutil.which("tensorboard") == own:
        return "tensorboard"
    return min(own, os.path.relpath(own), key=len) if os.path.dirname(os.path.relpath(own)) else own
