"""Kills a run at random moments and checks that it ends exactly as one that was never disturbed."""

import argparse
import json
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from .launching import finish, start, wait_for_line

_TIMINGS = ("global_steps_per_sec", "images_per_sec", "input_wait_fraction")
# Saves and validations are frequent, so that many kills land in them.
_FLAGS = ("--recipe=demo", "--micro_batch_size=8", "--report_interval=1", "--save_interval=2", "--eval_interval=10")


def kill_once(arguments: list[str], logdir: Path, workers: int, chance: random.Random) -> None:
    processes = start(arguments, workers)
    if chance.random() < 0.2:
        wait_for_line(processes[0], "Length")  # Restoring, winding back the logs, or compiling.
        time.sleep(chance.uniform(0, 0.5))
    else:
        wait_for_line(processes[0], "step")
        time.sleep(chance.uniform(0, 2))
    for process in chance.sample(processes, workers):
        process.kill()
    for process in processes:
        _, messages = process.communicate()
        if process.returncode != -signal.SIGKILL:
            sys.exit(f"The run ended before it could be killed; raise --steps if it finished.\n{messages}")
    saved = max((int(path.stem.removeprefix("ckpt-")) for path in logdir.glob("*/ckpt-*.index")), default=0)
    print(f"killed with step {saved} saved" + (", in the middle of a save" if any(logdir.rglob("*_temp*")) else ""))


def outcome(logdir: Path, steps: int) -> dict[str, object]:
    rows = [json.loads(line) for line in (logdir / "metrics.jsonl").read_text().splitlines()]
    files = sorted(logdir.glob("train_logs/events*"))
    events = [event for path in files for event in LegacyEventFileLoader(str(path)).Load()]
    return {
        "checkpoint": (logdir / f"delf_tf2-ckpt/ckpt-{steps}.data-00000-of-00001").read_bytes(),
        "weights": (logdir / "delf_weights.data-00000-of-00001").read_bytes(),
        "metrics.jsonl": [row | dict.fromkeys(_TIMINGS) for row in rows],
        "TensorBoard": [
            # HParams holds the time of the start. The text `settings` has the same values.
            (event.step, value.tag if value.tag.startswith("_hparams_") else value.SerializeToString())
            for event in events
            for value in sorted(event.summary.value, key=lambda value: value.tag)
            if value.tag not in _TIMINGS
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    options, extra_flags = parser.parse_known_args()
    chance = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        calm, killed = Path(folder, "calm"), Path(folder, "killed")
        flags = [*_FLAGS, f"--max_iters={options.steps}", *extra_flags]
        finish(start([*flags, f"--logdir={calm}"], options.workers))
        for _ in range(options.kills):
            kill_once([*flags, f"--logdir={killed}"], killed, options.workers, chance)
        finish(start([*flags, f"--logdir={killed}"], options.workers))
        expected, actual = outcome(calm, options.steps), outcome(killed, options.steps)
    if differing := [name for name in expected if expected[name] != actual[name]]:
        sys.exit(f"After {options.kills} kills, these differ: {', '.join(differing)}")
    print(f"After {options.kills} kills, these are identical: {', '.join(expected)}")


if __name__ == "__main__":
    main()
