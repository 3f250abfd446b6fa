"""`python -m tests.mishaps NAME FLAGS...` runs evenstep and makes something befall it at an exact point."""

import errno
import itertools
import os
import resource
import signal
import sys
import time

from evenstep.base.runtime import load_tensorflow
from main import main


def before_call(owner, name, number, act):
    original, calls = getattr(owner, name), itertools.count(1)

    def rigged(*arguments, **options):
        if next(calls) == number:
            act()
        return original(*arguments, **options)

    setattr(owner, name, rigged)


def send(signal_number):
    return lambda: os.kill(os.getpid(), signal_number)


def die_within_next_large_write():
    """The kernel kills a process outright when a file passes this limit, which `small_delg`'s weights stay under."""
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def as_worker_with_two_gpus():
    """They are logical CPUs, of which TensorFlow would use one. The replicas skip `merge_call`, as GPUs can."""
    from evenstep.base.tf_internals import CollectiveAllReduceExtended as Extended
    from evenstep.trainer.distribute import workers

    claim = workers.claim_devices
    workers.claim_devices = lambda _: (claim(2)[0], 1)
    Extended._initialize_local_devices = lambda _, __, worker: (
        tuple(f"{worker}/device:CPU:{n}" for n in (0, 1)),
        "CPU",
    )
    Extended._use_merge_call = lambda _: False


def arrange(mishap):
    import tensorflow as tf

    from evenstep.base.files import checkpoint_files
    from evenstep.retrieval.index_store import Descriptors
    from evenstep.trainer.distribute.workers import WorkerCluster
    from evenstep.trainer.logdir.checkpoints import Checkpoints
    from evenstep.trainer.step.steps import Steps
    from evenstep.trainer.validation import Validator

    points = {
        "killed_within_second_save": (Checkpoints, "save", 2, die_within_next_large_write),
        "killed_before_listing_a_save": (tf.train.CheckpointManager, "_record_state", 1, send(signal.SIGKILL)),
        "disk_full_in_second_save": (checkpoint_files, "write", 3, fill_disk),
        "killed_in_fifth_call": (Steps, "run", 5, send(signal.SIGKILL)),
        "frozen_in_second_call": (Steps, "run", 2, send(signal.SIGSTOP)),
        "terminated_in_first_validation": (Validator, "run", 1, send(signal.SIGTERM)),
        "late_to_leave": (WorkerCluster, "leave", 1, lambda: time.sleep(5) or print(time.time())),
        "killed_before_leaving": (WorkerCluster, "leave", 1, send(signal.SIGKILL)),
        "killed_while_tidying_an_index": (Descriptors, "_discard_unlisted", 1, send(signal.SIGKILL)),
    }
    if mishap == "given_two_gpus":
        return as_worker_with_two_gpus()
    before_call(*points[mishap])


if __name__ == "__main__":
    load_tensorflow()
    arrange(sys.argv[1])
    sys.exit(main(sys.argv[2:]))
