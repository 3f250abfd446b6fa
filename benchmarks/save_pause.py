"""How long a save holds up DELG on ResNet-50 with the 81,313 classes of GLDv2-clean, at once or in the background."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial

from evenstep import flags
from evenstep.base.runtime import load_tensorflow
from evenstep.settings.data import LANDMARK_CLASSES

from .machine import describe_machine
from .racing import with_spread

_FLAGS = ("--delg_global_features", f"--num_classes={LANDMARK_CLASSES['gld_v2_clean']}", "--fake_data")


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--within", help="A folder on the disk to try. It needs 4 GB, and 2.3 more for each round.")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    load_tensorflow()
    from evenstep.planning.plan import plan_run
    from evenstep.trainer.distribute.devices import one_machine
    from evenstep.trainer.logdir.checkpoints import Checkpoints

    cluster = one_machine(0)
    state = plan_run(flags.parse("diagnose", _FLAGS).request, cluster).new_state(cluster)[0]
    print(f"{describe_machine()}. Medians of {options.rounds} rounds, with their quartiles.")

    def pause(saver: Checkpoints, step: int) -> None:
        state.first_non_finite()
        state.digest()
        saver.save(step)

    for in_background, name in enumerate(("At once", "In the background")):
        with tempfile.TemporaryDirectory(dir=options.within) as logdir:
            saver = Checkpoints(logdir, state, bool(in_background))
            rows = [(seconds(partial(pause, saver, n + 1)), seconds(saver.wait)) for n in range(options.rounds)]
        paused, later = (with_spread(column, ".1f") for column in zip(*rows, strict=True))
        print(f"{name}: training waits {paused} s, and writing takes {later} s more")


if __name__ == "__main__":
    main()
