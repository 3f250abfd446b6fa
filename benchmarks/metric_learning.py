"""Trains DELG for retrieval on one core, and scores it on classes that it has never seen.

`losses` compares the losses, and `sampling` the sampled head with the whole one, on a fifth of the training classes.
`peer` runs beside pytorch-metric-learning, on the test classes. Finished runs in --work are not repeated.
"""

import argparse
import collections
import io
import json
import os
import statistics
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from pyarrow import parquet

from .launching import MAIN, timed
from .retrieval_trials import TRIALS

_LOSSES = {name: [f"--descriptor_loss={name}"] for name in ("arcface", "multi_similarity", "supcon")}
_VARIANTS = {"losses": _LOSSES, "sampling": {"arcface": [], "a rate of 0.2": ["--class_sample_rate=0.2"]}}
_PEER_LOSSES = {"omniglot": "supcon", "grocery": "multi_similarity"}
_EACH_ITS_OWN_GROUP = "--label_pattern=^([^/]+)/(?P<group>.+)"  # Drawings have no bursts to look for.
Result = dict[str, float]


def photos_of(data: Path, name: str, split: str) -> Iterator[tuple[str, bytes]]:
    if (data / name / split).is_dir():
        yield from ((path.parent.name, path.read_bytes()) for path in sorted((data / name / split).glob("*/*")))
    else:
        rows = parquet.read_table(data / name / f"{split}.parquet").to_pylist()
        yield from ((str(row["label"]).replace("/", "_"), row["image"]["bytes"]) for row in rows)


def prepare(data: Path, name: str, folder: Path) -> None:
    """Class folders and records to train on, and squares of the test classes, so that both trainers see the same."""
    trial, unseen = TRIALS[name], set((data / "grocery/unseen_classes.txt").read_text().split())
    for split in ("train", "test"):
        for number, (label, content) in enumerate(photos_of(data, name, split)):
            is_unseen = label in unseen if name == "grocery" else split == "test"
            part = {"train": "gallery", "test": "query"}[split] if is_unseen else split
            (path := folder / part / label / f"{number:06}.png").parent.mkdir(parents=True, exist_ok=True)
            if is_unseen or not trial.is_pretrained:
                Image.open(io.BytesIO(content)).convert("RGB").resize((trial.size, trial.size)).save(path)
            else:
                path.with_suffix(".jpg").write_bytes(content)
    build = [sys.executable, MAIN, "build", f"--source={folder / 'train'}"]
    build += [_EACH_ITS_OWN_GROUP] * (not trial.is_pretrained)
    run(*build, f"--output_directory={folder / 'whole'}")
    run(*build, f"--output_directory={folder / 'split'}", "--split_by=class")


def run(*command: object) -> float:
    """Returns its processor seconds, from launch to exit."""
    return timed(*command).cost["cpu_seconds"]


def train(name: str, logdir: Path, records: Path, seed: int, flags: Sequence[str]) -> float:
    places = [f"--logdir={logdir}", f"--train_file_pattern={records}/train-*"]
    return run(sys.executable, MAIN, *places, *TRIALS[name].flags(), f"--seed={seed}", *flags)


def on_held_out_classes(name: str, folder: Path, out: Path, seed: int, flags: Sequence[str]) -> Result:
    train(name, out / "run", folder / "split", seed, [*flags, f"--validation_file_pattern={folder}/split/validation-*"])
    first, *_, last = map(json.loads, (out / "run/metrics.jsonl").read_text().splitlines())
    before = {"mAP@100 before": 100 * first["validation/map@100"]} if not first["step"] else {}
    return {"mAP@100": 100 * last["validation/map@100"], "recall@1": 100 * last["validation/recall@1"]} | before


def on_test_classes(name: str, folder: Path, out: Path, seed: int, python: str) -> Result:
    """With `python`, the peer's."""
    loss, parts = _PEER_LOSSES[name], [each for each in ("query", "gallery") if (folder / each).exists()]
    if python:
        peer, weights = [python, "-m", "benchmarks.peers.pytorch_metric", name], out / "model.safetensors"
        seconds = run(*peer, folder / "train", weights, f"--loss={loss}", f"--seed={seed}")
        for part in parts:
            run(*peer, folder / part, weights)
    else:
        seconds = train(name, out / "run", folder / "whole", seed, _LOSSES[loss])
        for part in parts:
            places = [f"--logdir={out / 'run'}", f"--images={folder / part}", f"--output={out / part}.npy"]
            run(sys.executable, MAIN, "embed", *places, "--scales=1")
    described = [
        (np.load(out / f"{part}.npy"), np.array([path.parent.name for path in sorted((folder / part).glob("*/*"))]))
        for part in parts
    ]
    return scores(*described[0], *described[-1]) | {"CPU-seconds": seconds}


def scores(queries: np.ndarray, asked: np.ndarray, gallery: np.ndarray, labels: np.ndarray) -> Result:
    """If the gallery is the queries, each leaves itself out."""
    precisions, firsts, is_same = [], [], gallery is queries
    for number, (query, label) in enumerate(zip(queries, asked, strict=True)):
        ranking = np.argsort(-(gallery @ query))[:101]
        hits = labels[ranking[ranking != number] if is_same else ranking][:100] == label
        ranks, relevant = np.flatnonzero(hits) + 1, np.sum(labels == label) - is_same
        precisions.append(np.sum(np.arange(1, len(ranks) + 1) / ranks) / min(relevant, 100))
        firsts.append(hits[0])
    return {"mAP@100": 100 * float(np.mean(precisions)), "recall@1": 100 * float(np.mean(firsts))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparison", choices=[*_VARIANTS, "peer"])
    parser.add_argument("set", choices=TRIALS)
    parser.add_argument(
        "--data", type=Path, required=True, help="Has grocery's class folders, and the others' Parquet."
    )
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--python", default=sys.executable, help="One that has pytorch-metric-learning.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--core", type=int, default=0)
    options = parser.parse_args()
    os.sched_setaffinity(0, {options.core})
    name, folder = options.set, options.work.resolve() / options.set
    if not (folder / "split").exists():
        prepare(options.data, name, folder)
    variants, results = _VARIANTS.get(options.comparison), collections.defaultdict(list)
    for seed in range(options.seeds):
        for title in variants or ("evenstep", "pytorch-metric-learning"):
            (out := folder / "runs" / f"{title} {seed}").mkdir(parents=True, exist_ok=True)
            if not (out / "result.json").exists():
                if variants:
                    result = on_held_out_classes(name, folder, out, seed, variants[title])
                else:
                    result = on_test_classes(name, folder, out, seed, options.python * (title != "evenstep"))
                (out / "result.json").write_text(json.dumps(result))
            results[title].append(json.loads((out / "result.json").read_text()))
    for title, rows in results.items():
        columns = {key: [row[key] for row in rows] for key in rows[0]}
        cells = (f"{key} {statistics.fmean(x):.1f} ({min(x):.1f} to {max(x):.1f})" for key, x in columns.items())
        print(f"{name}, {title}: {', '.join(cells)}")


if __name__ == "__main__":
    main()
