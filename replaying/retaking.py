"""Brings a run back to the state before one of its steps, and takes that step again. It only reads the logdir."""

import dataclasses
import itertools
import tempfile
from typing import NamedTuple

import numpy as np

from ..base.console import counted, progress_bar, say
from ..base.errors import UserError
from ..base.files import checkpoint_files
from ..base.signals import StopRequest
from ..models.weight_names import named_weights
from ..planning.plan import plan_run
from ..planning.planned_run import Plan
from ..settings.data_refs import without_scored_sets
from ..settings.layers import TrainRequest
from ..settings.train import TrainSettings
from ..trainer.bad_records import explained
from ..trainer.distribute import strategies
from ..trainer.distribute.cluster import Cluster
from ..trainer.logdir.checkpoints import Checkpoints, path_of, saved_steps
from ..trainer.logdir.config import RunConfig
from ..trainer.protocols import TOTAL_LOSS
from ..trainer.step.state import TrainState
from ..trainer.step.steps import Steps
from .spikes import Passed


class Retaken(NamedTuple):
    plan: Plan
    state: TrainState  # After the step.
    weights_before: dict[str, np.ndarray]
    loss: float
    losses: np.ndarray  # Of each example. NaN for a masked one too.
    is_masked: np.ndarray
    is_finite: bool
    passed: list[Passed]  # All steps that were taken.


def config_at(config: RunConfig, step: int) -> RunConfig:
    """As it stood for that step, and without the validation data, which no step needs."""
    undone = {each["setting"]: each["old"] for each in reversed(config.changes) if each["step"] >= step}
    settings = dataclasses.replace(without_scored_sets(config.settings), **undone, epochs=0.0, patience=0)
    if config.weights_revision:
        settings = dataclasses.replace(
            settings, init_from=f"{settings.init_from.split('@')[0]}@{config.weights_revision}"
        )
    assert isinstance(settings, TrainSettings)
    return dataclasses.replace(config, settings=settings)


def retake(config: RunConfig, request: TrainRequest, cluster: Cluster, step: int) -> Retaken:
    logdir = request.flags.logdir
    earlier = (each for each in reversed(saved_steps(logdir)) if each < step)
    start = next((each for each in earlier if not checkpoint_files.find_damage(path_of(logdir, each))), 0)
    origin = f"the checkpoint of step {start}" if start else "the run's start"
    say(f"Replaying step {step} takes {counted(step - start, 'step')} from {origin}.")
    # If the run was resumed with other settings on the way, each stretch needs its own.
    ends = sorted({start, step, *(each["step"] for each in config.changes if start < each["step"] < step)})
    passed: list[Passed] = []
    with tempfile.TemporaryDirectory() as scratch:
        for first, last in itertools.pairwise(ends):
            plan = plan_run(request, cluster, config_at(config, last), first)
            strategies.configure(cluster, plan.settings, plan.data.reads_local_files)
            state, _ = plan.new_state(cluster)
            plan.fit_head(cluster, state, StopRequest())
            if first:
                Checkpoints(logdir if first == start else scratch, state).restore(first)
            retaken = _take_steps(plan, cluster, state, last, step, passed)
            if last < step:
                (checkpoints := Checkpoints(scratch, state)).start_after(last)
                checkpoints.save(last)
    return retaken


def _take_steps(
    plan: Plan, cluster: Cluster, state: TrainState, last: int, wanted: int, passed: list[Passed]
) -> Retaken:
    feed, first = plan.training_feed(), plan.first_step
    steps, distribute = Steps(cluster, state, feed, plan.settings), cluster.strategy.distribute_datasets_from_function
    batches = cluster.iterate(distribute(lambda host: feed.batches(first, host)))
    with progress_bar("Replaying", last - first, unit=" steps") as bar:
        for step in range(first + 1, last + 1):
            before = {name: each.numpy() for name, each in named_weights(state.task).items()} if step == wanted else {}
            with explained(feed, step - 1, 1):
                (scalars, values, _), is_finite, *_ = steps.run(batches, 1, step == wanted)
            if step < wanted and not int(is_finite):
                raise UserError(f"The run diverges at step {step}, before step {wanted}. Replay it with --step={step}.")
            rows = cluster.gather({tag: values[tag] for tag in (TOTAL_LOSS, "mask") if tag in values})
            is_masked = rows.get("mask", np.ones_like(rows[TOTAL_LOSS])) == 0
            loss, losses = float(scalars[TOTAL_LOSS]), np.where(is_masked, np.nan, rows[TOTAL_LOSS])
            passed.append(Passed.of(step, loss, losses))
            bar.update()
    return Retaken(plan, state, before, loss, losses, is_masked, bool(int(is_finite)), passed)
