"""Plants faults in a folder of class folders and counts how many `audit` finds, or measures its memory. Linux only."""

import argparse
import collections
import csv
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from .altered_copies import ALTERATIONS

_MAIN = Path(__file__).parent.parent / "main.py"
_FLIPPED_SHARE = 0.05
_WIDTH, _CLASSES = 512, 1000


def audit(source: Path) -> list[dict[str, str]]:
    output = source.parent / "audit"
    subprocess.run([sys.executable, _MAIN, "audit", f"--source={source}", f"--output={output}"], check=True)
    with open(output / "findings.csv", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def place(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def copies(photos: list[Path], source: Path, random: np.random.Generator) -> bool:
    """Each photo gets one copy of each kind, in separate audits, so that no copy is found by way of another."""
    is_met = True
    for name, alter in ALTERATIONS.items():
        folder, pairs = source / name / "photos", set()
        for path in photos:
            original, copy = (f"{path.parent.name}/{prefix}{path.name}" for prefix in ("", "copy-"))
            shutil.copy(path, place(folder / original))
            alter(Image.open(path).convert("RGB"), random).save(folder / copy, "JPEG", quality=90)
            pairs.add(frozenset((original, copy)))
        found = {frozenset((row["id"], row["other_id"])) for row in audit(folder) if row["kind"] != "label"}
        recall, others = len(found & pairs) / len(pairs), len(found - pairs)
        print(f"{name}: {recall:.0%} of {len(pairs)} copies found, and {others} other pairs", flush=True)
        is_met &= recall >= 0.95 and others <= 0.02 * len(photos)
    return is_met


def labels(photos: list[Path], source: Path, random: np.random.Generator) -> bool:
    classes, truth = sorted({path.parent.name for path in photos}), {}
    flipped = set(random.choice(len(photos), round(_FLIPPED_SHARE * len(photos)), replace=False).tolist())
    for number, path in enumerate(photos):
        label = path.parent.name
        if number in flipped:
            label = random.choice([each for each in classes if each != label])
            truth[f"{label}/{number}{path.suffix}"] = path.parent.name
        shutil.copy(path, place(source / label / f"{number}{path.suffix}"))
    suspects = [row for row in audit(source) if row["kind"] == "label"]
    hits = [row for row in suspects[: len(truth)] if row["id"] in truth]
    mended = sum(row["suggested_label"] == truth[row["id"]] for row in hits)
    print(f"{len(suspects)} suspects for {len(truth)} flipped labels. Of the first {len(truth)}, {len(hits)} were")
    print(f"flipped ({len(hits) / len(truth):.1%}), and {mended} of those have the true label as their suggestion")
    return len(hits) >= 0.85 * len(truth)


def memory(count: int, random: np.random.Generator) -> None:
    """All that follows the network, on made-up descriptors and thumbnails, a hundredth of which are copies."""
    from evenstep.base.runtime import load_tensorflow

    load_tensorflow()
    from evenstep.auditing.alignment import SIDE
    from evenstep.auditing.findings import find_all
    from evenstep.auditing.survey import Survey
    from evenstep.datasets.photos.photo import Photo

    before, like = _peak_megabytes(), np.arange(count)
    like[1::100] -= 1
    centres, descriptors = random.standard_normal((_CLASSES, _WIDTH), np.float32), np.empty((count, _WIDTH), np.float32)
    for number, row in enumerate(descriptors):
        row[:] = (
            centres[number % _CLASSES] + random.standard_normal(_WIDTH)
            if like[number] == number
            else descriptors[number - 1]
        )
        row /= np.linalg.norm(row)
    photos = [Photo(str(number), str(each % _CLASSES), "", split="train") for number, each in enumerate(like)]
    with tempfile.TemporaryFile() as file:
        for each in like:
            noise = np.random.default_rng(each).integers(0, 256, (12, 12, 3), np.uint8)
            file.write(Image.fromarray(noise).resize((SIDE, SIDE)).tobytes())
        file.flush()
        thumbnails, started = np.memmap(file, np.uint8, "r", shape=(count, SIDE, SIDE, 3)), time.process_time()
        found = find_all(Survey(photos, descriptors, thumbnails, [*range(1, count + 1)], [1] * count), "")
    added, mapped = _peak_megabytes() - before, thumbnails.nbytes / 1e6
    print(f"{count:,} descriptors: {time.process_time() - started:.0f} CPU-seconds;", end=" ")
    print(f"{added - mapped:.0f} MB, and {mapped:.0f} MB of the thumbnails' file, which the system can drop")
    print(dict(collections.Counter(each.kind for each in found)))


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topic", choices=("copies", "labels", "memory"))
    parser.add_argument("--photos", type=Path, help="A folder of class folders of JPEGs.")
    parser.add_argument("--descriptors", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random = np.random.default_rng(options.seed)
    if options.topic == "memory":
        return memory(options.descriptors, random)
    if not options.photos:
        parser.error("this topic needs --photos")
    with tempfile.TemporaryDirectory() as folder:
        measure = copies if options.topic == "copies" else labels
        sys.exit(not measure(sorted(options.photos.glob("*/*.jpg")), Path(folder) / "photos", random))


if __name__ == "__main__":
    main()
