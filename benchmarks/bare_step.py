"""evenstep's training step on one batch that stays in memory, with no input, summaries or saving."""

import itertools

from evenstep import flags
from evenstep.base.runtime import load_tensorflow

from .workloads import Job


def main() -> None:
    job = Job.from_command_line()
    load_tensorflow()
    from evenstep.planning.plan import plan_run
    from evenstep.trainer.distribute.devices import one_machine
    from evenstep.trainer.step.steps import Steps

    cluster = one_machine(0)
    request = flags.parse("diagnose", [*job.workload.flags(), "--fake_data"]).request
    plan = plan_run(request, cluster)
    feed = plan.training_feed()
    steps = Steps(cluster, plan.new_state(cluster)[0], feed, plan.settings)
    batches = iter(cluster.strategy.distribute_datasets_from_function(lambda host: feed.batches(0, host)))
    for turn in itertools.count(1):
        print("step", turn, int(steps.run(batches, job.workload.steps_per_turn, report_last=False).finite_steps))


if __name__ == "__main__":
    main()
