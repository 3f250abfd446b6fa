"""Runs a recipe on sets of photos with no flag but --source, and scores it on their test photos.

The clock runs from the launch until the process has saved its model and ended. With --peer, a plain PyTorch loop of
five epochs and a probe on frozen DINOv2 take their turns on the same cores. Finished runs in --work are not repeated.
"""

import argparse
import functools
import json
import shutil
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from huggingface_hub import snapshot_download

from . import machine
from .launching import MAIN, timed
from .metric_learning import Result, photos_of

_WEIGHTS = ("timm/resnet18.a1_in1k", "timm/convnext_tiny.fb_in22k", "facebook/dinov2-small")
_PEERS = {"finetune": 0.0, "probe": 0.01}  # With how far below its score counts as reaching it.
_SCORES = ("top1", "calibration_error", "map@100", "recall@1")


def evenstep(photos: Path, out: Path, flags: Sequence[str]) -> Result:
    logdir = f"--logdir={out / 'run'}"
    training = timed(sys.executable, MAIN, f"--source={photos / 'train'}", logdir, *flags)
    # Look-alikes would change only a classifier's interval, and the sets for retrieval name no groups.
    scored = photos if photos.name == "nyala" else photos / "test"  # Its test photos search among the training photos.
    scores = json.loads(timed(sys.executable, MAIN, "eval", logdir, f"--source={scored}", "--split_by=random").output)
    return {name: scores[name] for name in _SCORES if name in scores} | training.cost


def peer(photos: Path, out: Path, python: str, name: str) -> Result:
    program, weights = (python, "-m", f"benchmarks.peers.pytorch_{name}"), out / "weights"
    training = timed(*program, "train", photos / "train", weights)
    return {"top1": float(timed(*program, "score", photos / "test", weights).output)} | training.cost


def unpack(data: Path, name: str, folder: Path) -> None:
    """As class folders, which all contenders read. `grocery_unseen` is for retrieval among products left out."""
    unseen = set((data / "grocery/unseen_classes.txt").read_text().split()) if name == "grocery_unseen" else set()
    for split in ("train", "test"):
        for number, (label, content) in enumerate(photos_of(data, name.removesuffix("_unseen"), split)):
            if label in unseen or not unseen or split == "train":
                part = {"train": "test/gallery", "test": "test/query"}[split] if label in unseen else split
                (folder / part / label).mkdir(parents=True, exist_ok=True)
                suffix = "png" if content.startswith(b"\x89PNG") else "jpg"
                (folder / part / label / f"{number:06}.{suffix}").write_bytes(content)


def once(out: Path, contender: Callable[[Path], Result]) -> Result:
    if not (stored := out / "result.json").exists():
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir(parents=True)
        stored.write_text(json.dumps(contender(out)))
    print(f"{out.name}: {stored.read_text()}", flush=True)
    return json.loads(stored.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to evenstep.", allow_abbrev=False)
    parser.add_argument("sets", nargs="+", help="Folders in --data, with train and test as class folders or Parquet.")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--recipe", default="finetune_fast")
    parser.add_argument("--peer", metavar="PYTHON", help="One that has the extra `benchmarks`.")
    options, flags = parser.parse_known_args()
    for each in _WEIGHTS:  # Not timed.
        snapshot_download(each, allow_patterns=["*config.json", "model.safetensors"])
    print(machine.describe_machine())
    work, ratios = options.work.resolve(), {name: list[float]() for name in _PEERS if options.peer}
    for name in options.sets:
        if not (photos := work / name).exists():
            unpack(options.data, name, photos)
        given = [f"--recipe={options.recipe}", *flags]
        ours = once(work / f"{name}-{options.recipe}{''.join(flags)}", functools.partial(evenstep, photos, flags=given))
        for rival in ratios:
            theirs = once(
                work / f"{name}-pytorch_{rival}", functools.partial(peer, photos, python=options.peer, name=rival)
            )
            is_reached = ours["top1"] >= theirs["top1"] - _PEERS[rival]
            ratios[rival].append(ours["cpu_seconds"] / theirs["cpu_seconds"] if is_reached else float("inf"))
    for rival, own in ratios.items():
        print(f"The score of pytorch_{rival} is reached in {statistics.geometric_mean(own):.2f} times its time.")


if __name__ == "__main__":
    main()
