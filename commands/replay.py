"""`replay`: take a past step again, show its batch, and print one JSON object."""

import dataclasses
import os
from typing import Any

import tensorflow as tf

from ..base.console import notice, print_json, say
from ..base.errors import UsageError, listing
from ..base.files import outputs
from ..replaying.batch import PICTURE, TABLE, StepBatch, photos_at
from ..replaying.culprit import first_not_finite
from ..replaying.retaking import Retaken, config_at, retake
from ..replaying.spikes import describe_spikes
from ..settings.experiments import ReplaySettings
from ..settings.layers import TrainRequest
from ..settings.resolution import largest_divisor
from ..settings.train import TrainSettings
from ..trainer.distribute.devices import fix_thread_count, one_machine
from ..trainer.logdir.config import FILE, read_config
from ..trainer.logdir.history import DIGEST, MetricsFile
from ..trainer.protocols import TOTAL_LOSS


def replay(settings: ReplaySettings) -> dict[str, Any]:
    logdir, step = settings.logdir, settings.step
    if not (config := read_config(logdir)):
        raise UsageError(f"{logdir} has no {FILE}, so it holds no run. Check --logdir.")
    if step > config.settings.max_iters:
        raise UsageError(f"--step={step} lies beyond the run, which ends at step {config.settings.max_iters}.")
    for path in (paths := [os.path.join(settings.output, name) for name in (TABLE, PICTURE)]):
        outputs.check(path, "output")
    moved = {**settings.request.typed, "logdir": logdir, "fake_data": config.settings.fake_data}
    if "init_from" in moved:
        then = dataclasses.replace(config.settings, init_from=moved.pop("init_from"), imagenet_checkpoint="")
        config = dataclasses.replace(config, settings=then, weights_revision="")
    fix_thread_count(then := config_at(config, step).settings)
    retaken = retake(config, TrainRequest(moved), one_machine(_devices(then, settings.num_devices)), step)
    (batch := StepBatch(retaken.plan, step)).write(settings.output, retaken.losses, retaken.is_masked)
    if culprit := first_not_finite(retaken, batch):
        say(f"The first thing that is not finite is {culprit}.")
    elif len(retaken.passed) > 1:
        say(describe_spikes(retaken.passed, lambda step: [each.name for each in photos_at(retaken.plan, step)]))
    result = {"step": step, TOTAL_LOSS: retaken.loss} | _against_record(retaken, logdir, step)
    say(f"Wrote {' and '.join(paths)}.")
    return result | ({"not_finite": culprit} if culprit else {})


def _devices(settings: TrainSettings, wanted: int) -> int:
    """As many as can take whole micro-batches. With smaller ones it would be another step."""
    available = wanted or len(tf.config.list_physical_devices("GPU")) or 1
    return largest_divisor(settings.batch_size // settings.micro_batch_size, available)


def _against_record(retaken: Retaken, logdir: str, step: int) -> dict[str, Any]:
    row = MetricsFile(logdir).row_at(step) or {}
    recorded = row.get(TOTAL_LOSS)
    result = {"recorded": recorded, "same": None if recorded is None else recorded == retaken.loss}
    if recorded is None and retaken.is_finite:
        notice(f"the run has logged no loss for step {step}, so there is nothing to check this one against.")
    elif result["same"] is False:
        is_exact = retaken.plan.settings.deterministic
        causes = ["the log, a checkpoint or a plugin has changed", "the kind of hardware differs"]
        causes += ["the devices or cores differ, which only --deterministic makes up for"] * (not is_exact)
        causes += ["the starting weights have changed, or the release that draws them"] * (not retaken.plan.first_step)
        notice(
            f"the loss is not the recorded one, so this may not be the step as it was. Causes can be:{listing(causes)}"
        )
    return result | ({"same_state": row[DIGEST] == retaken.state.digest()} if DIGEST in row else {})


def run(settings: ReplaySettings) -> None:
    print_json(replay(settings))
