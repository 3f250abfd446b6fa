"""Trains as main.py does, and prints the seconds that the chief spends between its steps."""

import sys
import time
from typing import Any

from evenstep.base.runtime import load_tensorflow
from evenstep.main import main as run_command


def main() -> int:
    load_tensorflow()
    from evenstep.trainer.loop import Loop

    untimed = Loop._do_what_is_due

    def timed(self: Loop, outputs: Any) -> None:
        started = time.perf_counter()
        untimed(self, outputs)
        if self.cluster.is_chief:
            print("seconds", time.perf_counter() - started)

    Loop._do_what_is_due = timed  # type: ignore[method-assign]
    return run_command(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
