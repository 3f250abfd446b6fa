"""`diagnose`: time the stages of a run apart, and name the slowest and its remedies. It writes to no logdir."""

import dataclasses

from commands.diagnosis.measuring import measure
from commands.diagnosis.remedies import find_remedies
from commands.diagnosis.report import report
from commands.requested import run_to_inspect
from commands.train_plan import plan_after
from commands.train_summary import say_summary
from settings.diagnose import DiagnoseRequest
from trainer import checkpoints, hardware


def run(request: DiagnoseRequest) -> None:
    training, seconds = request.training, request.own.seconds_per_stage
    with hardware.connect(training.for_new_run()) as cluster:
        with cluster.together("start"):
            earlier = run_to_inspect(training)
            steps_taken = max(checkpoints.saved_steps(training.typed.get("logdir", "")), default=0) if earlier else 0
            plan = plan_after(earlier, steps_taken, training, cluster, logdir_is_shared=False)
            hardware.configure(cluster, plan.settings, plan.data.reads_local_files)
        cluster.require_agreement(plan.shared_facts())
        state, loaded = plan.new_state(cluster)
        unnamed = dataclasses.replace(plan.config, settings=dataclasses.replace(plan.settings, logdir=""))
        say_summary(plan if earlier else dataclasses.replace(plan, config=unnamed), cluster, state, loaded)
        measured = measure(plan, cluster, state, seconds)
    if cluster.is_chief:
        remedies = find_remedies(plan, cluster, measured, seconds / 3)
        steps_left = max(plan.settings.max_iters - steps_taken, 0) or plan.settings.max_iters
        print(report(measured.rates, remedies, steps_left, plan.settings.batch_size))
