"""evenstep's training step on one batch that stays in memory, with no input, summaries or saving."""

import itertools

import flags
from base.runtime import load_tensorflow
from benchmarks.workloads import Job


def main() -> None:
    job = Job.from_command_line()
    load_tensorflow()
    from commands.train_plan import plan_after
    from trainer.devices import one_machine
    from trainer.steps import Steps

    cluster = one_machine(0)
    request = flags.parse_diagnose([*job.workload.flags(), "--fake_data"]).training
    plan = plan_after(None, 0, request, cluster, logdir_is_shared=False)
    feed = plan.training_feed()
    steps = Steps(cluster, plan.new_state(cluster)[0], feed, plan.settings)
    batches = iter(cluster.strategy.distribute_datasets_from_function(lambda host: feed.batches(0, host)))
    for turn in itertools.count(1):
        print("step", turn, int(steps.run(batches, job.workload.steps_per_turn, report_last=False).sound_steps))


if __name__ == "__main__":
    main()
