"""Times the way from a folder of photos to a fine-tuned ResNet-18, beside a plain PyTorch loop of five epochs.

The clock runs from the launch until the process has saved its model and ended. The scores are taken afterwards.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import snapshot_download

from . import machine
from .launching import MAIN
from .racing import ROOT, alternating, ratios, with_spread

_OURS = ("--recipe=finetune_fast", "--validation_split=none")


def output_of(*command: str | Path) -> str:
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if ended.returncode:
        sys.exit(f"{command[1:]} failed with status {ended.returncode}:\n{ended.stderr}")
    return ended.stdout


def seconds_of(*command: str | Path) -> float:
    started = time.perf_counter()
    output_of(*command)
    return time.perf_counter() - started


def evenstep(options: argparse.Namespace, folder: Path) -> tuple[float, float]:
    logdir = f"--logdir={folder / 'run'}"
    seconds = seconds_of(sys.executable, MAIN, *_OURS, f"--source={options.train.resolve()}", logdir)
    scores = output_of(sys.executable, MAIN, "eval", logdir, f"--source={options.test.resolve()}")
    return seconds, json.loads(scores)["top1"]


def pytorch(options: argparse.Namespace, folder: Path) -> tuple[float, float]:
    peer, weights = (options.torch_python, "-m", "benchmarks.peers.pytorch_finetune"), folder / "model.safetensors"
    seconds = seconds_of(*peer, "train", options.train.resolve(), weights)
    return seconds, float(output_of(*peer, "score", options.test.resolve(), weights))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path, required=True, help="Class folders of JPEGs.")
    parser.add_argument("--test", type=Path, required=True, help="Folders of the same classes.")
    parser.add_argument(
        "--torch_python", default=sys.executable, help="It needs torch, safetensors and the Hub's client."
    )
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    snapshot_download("timm/resnet18.a1_in1k", allow_patterns=["config.json", "model.safetensors"])  # Not timed.
    ways: dict[str, Callable[..., tuple[float, float]]] = {"evenstep": evenstep, "PyTorch": pytorch}
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    print(machine.describe_machine())
    for name in alternating(list(ways), options.rounds):
        with tempfile.TemporaryDirectory() as folder:
            taken, top1 = ways[name](options, Path(folder))
        seconds[name].append(taken)
        print(f"{name}: {top1:.1%} top-1 after {taken:.0f} s", flush=True)
    print(f"evenstep's share of PyTorch's time: {with_spread(ratios(seconds['evenstep'], seconds['PyTorch']), '.2f')}")


if __name__ == "__main__":
    main()
