"""evenstep's input pipeline with no model behind it."""

import itertools

from evenstep import flags
from evenstep.base.runtime import load_tensorflow

from .workloads import Job


def main() -> None:
    job = Job.from_command_line()
    load_tensorflow()
    import tensorflow as tf

    from evenstep.planning.plan import plan_run
    from evenstep.trainer.distribute.devices import one_machine

    request = flags.parse("diagnose", [*job.workload.flags(), f"--train_file_pattern={job.pattern}"]).request
    feed = plan_run(request, one_machine(0)).training_feed()
    batches = iter(feed.batches(0, tf.distribute.InputContext()))
    for turn in itertools.count(1):
        for _ in range(job.workload.steps_per_turn):
            next(batches)
        print("step", turn)


if __name__ == "__main__":
    main()
