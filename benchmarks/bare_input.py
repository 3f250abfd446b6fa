"""evenstep's input pipeline with no model behind it."""

import itertools

import flags
from base.runtime import load_tensorflow
from benchmarks.workloads import Job


def main() -> None:
    job = Job.from_command_line()
    load_tensorflow()
    import tensorflow as tf

    from commands.train_plan import plan_after
    from trainer.devices import one_machine

    request = flags.parse_diagnose([*job.workload.flags(), f"--train_file_pattern={job.pattern}"]).training
    feed = plan_after(None, 0, request, one_machine(0), logdir_is_shared=False).training_feed()
    batches = iter(feed.batches(0, tf.distribute.InputContext()))
    for turn in itertools.count(1):
        for _ in range(job.workload.steps_per_turn):
            next(batches)
        print("step", turn)


if __name__ == "__main__":
    main()
