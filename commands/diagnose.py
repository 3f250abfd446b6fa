"""`diagnose`: a table of the stages' speeds and the remedies for people, and then one line of JSON."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence

from ..base.console import counted
from ..base.files.json_data import to_json
from ..diagnosis.measuring import measure
from ..diagnosis.rates import Rates
from ..diagnosis.remedies import Remedy, find_remedies
from ..planning.plan import connect, earlier_run, plan_run
from ..planning.source_records import with_temporary_records
from ..planning.summary import say_summary
from ..settings.inspection import DiagnoseSettings
from ..trainer.distribute import strategies
from ..trainer.logdir import checkpoints

_MEANINGS = {
    "read": "records from storage",
    "decode": "decoding, and cropping or resizing",
    "augment": "the other ops, and mixing",
    "model": "forward, backward and update",
}
_UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60))


def run(settings: DiagnoseSettings) -> None:
    request, seconds = settings.request, settings.seconds_per_stage
    with connect(request, trains=False) as cluster, contextlib.ExitStack() as stack:
        with cluster.together("start"):
            earlier = earlier_run(request, trains=False)
            steps_taken = max(checkpoints.saved_steps(request.flags.logdir), default=0) if earlier else 0
            request = stack.enter_context(with_temporary_records(request, earlier))
            plan = plan_run(request, cluster, earlier, steps_taken)
            strategies.configure(cluster, plan.settings, plan.data.reads_local_files)
        cluster.require_agreement(plan.shared_facts())
        state, loaded = plan.new_state(cluster)
        say_summary(plan, cluster, state, loaded, names_logdir=earlier is not None)
        rates, samples = measure(plan, cluster, state, seconds)
    if cluster.is_chief:
        steps_left = max(plan.settings.max_iters - steps_taken, 0) or plan.settings.max_iters
        remedies = find_remedies(plan, cluster, rates, samples, seconds / 3)
        _report(rates, remedies, steps_left, plan.settings.batch_size)


def _report(rates: Rates, remedies: Sequence[Remedy], steps_left: int, batch_size: int) -> None:
    seconds = steps_left * batch_size / rates.together
    timed = {stage: rate for stage, rate in rates.by_stage.items() if math.isfinite(rate)}
    print(f"{'Stage':<9}{'Images/s':>11}")
    for stage, rate in timed.items():
        print(f"{stage:<9}{rate:>11,.1f}  {_MEANINGS[stage]}" + "  <- the slowest" * (stage == rates.bottleneck))
    print(f"{'together':<9}{rates.together:>11,.1f}" + "  all stages, on the same cores" * rates.shares_cores)
    print(f"\n{counted(steps_left, 'step')} would take {duration(seconds)}, without validation and saving.\n")
    if remedies:
        print("Remedies, each with the speed-up of the whole run and its time then:")
    else:
        print("No change of flags or data that is known to evenstep would gain a tenth.")
    for each in remedies:
        print(f"  {each.gain:.1f}x ({each.basis}), {duration(seconds / each.gain)}\n      {each.advice}")
    result = {
        **{stage: round(timed[stage], 2) if stage in timed else None for stage in _MEANINGS},
        "together": round(rates.together, 2),
        "bottleneck": rates.bottleneck,
        "projected_seconds": round(seconds, 1),
        "remedies": [dataclasses.asdict(each) | {"gain": round(each.gain, 2)} for each in remedies],
    }
    print(f"\n{to_json(result)}")


def duration(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), ("seconds", 1))
    return f"{seconds / size:,.{int(seconds < 10 * size)}f} {unit}"
