"""Runs a recipe on sets of photos with no flag but --source, and scores it on their test photos.

The clock runs from the launch until the process has saved its model and ended. With --peer, a plain PyTorch loop of
five epochs takes its turn on the same cores.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import snapshot_download

from . import machine
from .launching import MAIN
from .metric_learning import photos_of
from .racing import ROOT

_WEIGHTS = ("timm/resnet18.a1_in1k", "timm/convnext_tiny.fb_in22k")


def timed(*command: str | Path) -> tuple[str, str]:
    """Its output, and what it took."""
    started, spent = time.perf_counter(), sum(os.times()[2:4])
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if ended.returncode:
        sys.exit(f"{command[1:]} failed with status {ended.returncode}:\n{ended.stderr}")
    return ended.stdout, f"{time.perf_counter() - started:.0f} s, {sum(os.times()[2:4]) - spent:.0f} CPU-seconds"


def evenstep(folder: Path, flags: Sequence[str]) -> tuple[float, str]:
    logdir = f"--logdir={folder / 'run'}"
    _, cost = timed(sys.executable, MAIN, f"--source={folder / 'train'}", logdir, *flags)
    # Look-alikes would change only the score's interval.
    scores, _ = timed(sys.executable, MAIN, "eval", logdir, f"--source={folder / 'test'}", "--split_by=random")
    return json.loads(scores)["top1"], cost


def peer(folder: Path, python: str) -> tuple[float, str]:
    program, weights = (python, "-m", "benchmarks.peers.pytorch_finetune"), folder / "model.safetensors"
    _, cost = timed(*program, "train", folder / "train", weights)
    return float(timed(*program, "score", folder / "test", weights)[0]), cost


def unpack(data: Path, name: str, folder: Path) -> None:
    """As class folders, which all contenders read."""
    for split in ("train", "test"):
        for number, (label, content) in enumerate(photos_of(data, name, split)):
            (folder / split / label).mkdir(parents=True, exist_ok=True)
            suffix = "png" if content.startswith(b"\x89PNG") else "jpg"
            (folder / split / label / f"{number:06}.{suffix}").write_bytes(content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to evenstep.", allow_abbrev=False)
    parser.add_argument("sets", nargs="+", help="Folders in --data, with train and test as class folders or Parquet.")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--recipe", default="finetune_fast")
    parser.add_argument("--peer", metavar="PYTHON", help="One that has the extra `benchmarks`.")
    options, flags = parser.parse_known_args()
    for each in _WEIGHTS:  # Not timed.
        snapshot_download(each, allow_patterns=["*config.json", "model.safetensors"])
    print(machine.describe_machine())
    for name in options.sets:
        with tempfile.TemporaryDirectory() as temporary:
            unpack(options.data, name, folder := Path(temporary))
            results = {options.recipe: evenstep(folder, [f"--recipe={options.recipe}", *flags])}
            if options.peer:
                results["PyTorch"] = peer(folder, options.peer)
        for title, (top1, cost) in results.items():
            print(f"{name}, {title}: {top1:.1%} top-1 after {cost}", flush=True)


if __name__ == "__main__":
    main()
