"""`replay`: take a past step again, show its batch, and print one JSON object."""

import os
from typing import Any

from ..base.console import notice, print_json, say
from ..base.errors import UsageError
from ..base.files import outputs
from ..replaying.batch import PICTURE, TABLE, StepBatch
from ..replaying.culprit import first_not_finite
from ..replaying.retaking import Retaken, config_at, retake
from ..settings.experiments import ReplaySettings
from ..settings.layers import TrainRequest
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
    fix_thread_count(config_at(config, step).settings)
    request = TrainRequest({**settings.request.typed, "logdir": logdir})
    retaken = retake(config, request, one_machine(settings.num_devices), step)
    (batch := StepBatch(retaken.plan, step)).write(settings.output, retaken.losses, retaken.is_masked)
    if culprit := first_not_finite(retaken, batch):
        say(f"The first thing that is not finite is {culprit}.")
    result = {"step": step, TOTAL_LOSS: retaken.loss} | _against_record(retaken, logdir, step)
    say(f"Wrote {' and '.join(paths)}.")
    return result | ({"not_finite": culprit} if culprit else {})


def _against_record(retaken: Retaken, logdir: str, step: int) -> dict[str, Any]:
    row = MetricsFile(logdir).row_at(step) or {}
    recorded = row.get(TOTAL_LOSS)
    result = {"recorded": recorded, "same": None if recorded is None else recorded == retaken.loss}
    if recorded is None and retaken.is_finite:
        notice(f"the run has logged no loss for step {step}, so there is nothing to check this one against.")
    elif result["same"] is False and retaken.plan.settings.deterministic:
        notice(
            "the loss is not the recorded one. The log, the weights or a plugin has changed, or the kind of hardware."
        )
    elif result["same"] is False:
        notice("the loss is not the recorded one. Only --deterministic runs keep their bits on other devices or cores.")
    return result | ({"same_state": row[DIGEST] == retaken.state.digest()} if DIGEST in row else {})


def run(settings: ReplaySettings) -> None:
    print_json(replay(settings))
