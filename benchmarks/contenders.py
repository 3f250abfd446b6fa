"""How each trainer is started on a job, and the data that they share."""

import itertools
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from .launching import MAIN, finish, start
from .racing import Contender
from .workloads import Job, Workload

_PHOTOS = 2048
_ONEDNN = {"TF_ENABLE_ONEDNN_OPTS": "1"}
# By default, glibc gives each large tensor back to the kernel, and pays for its pages again at the next step.
_TUNED_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(2**32), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


def prepare_job(workload: Workload, photos: Path, folder: Path) -> Job:
    """Repeats the JPEGs in the class folders of `photos` until an epoch has many batches."""
    originals = [path.resolve() for path in sorted(photos.glob("*/*.jpg"))]
    if not originals:
        sys.exit(f"{photos} has no class folders with .jpg files.")
    folder.mkdir()
    if workload.photo_side:
        originals = [_shrunk(path, workload.photo_side, folder / f"{n}.jpg") for n, path in enumerate(originals)]
    count = max(_PHOTOS, 8 * workload.batch_size)
    for number, path in zip(range(count), itertools.cycle(originals)):
        link = folder / "photos" / str(number % len(originals) % 10) / f"{number}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    places = [f"--source={folder / 'photos'}", f"--output_directory={folder / 'records'}"]
    finish(start(["build", *places, "--num_shards=8"]))
    return Job(workload, folder)


def evenstep(job: Job, name: str = "evenstep", flags: Sequence[str] = ()) -> Contender:
    """With the default flags, but for a report after each turn."""
    own = [f"--logdir={tempfile.mkdtemp(dir=job.folder)}", f"--train_file_pattern={job.pattern}"]
    reports = f"--report_interval={job.workload.steps_per_turn}"
    return Contender(name, [sys.executable, str(MAIN), *own, *job.workload.flags(), reports, *flags])


def bare_step(job: Job) -> Contender:
    return Contender("evenstep's bare step", [sys.executable, "-m", "benchmarks.bare_step", *job.arguments()])


def bare_input(job: Job) -> Contender:
    return Contender("evenstep's input", [sys.executable, "-m", "benchmarks.bare_input", *job.arguments()])


def model_garden(job: Job) -> list[Contender]:
    command = [sys.executable, "-m", "benchmarks.peers.garden", *job.arguments()]
    return [Contender("Model Garden", command), Contender("Model Garden, oneDNN", command, _ONEDNN)]


def keras(job: Job) -> list[Contender]:
    command = [sys.executable, "-m", "benchmarks.peers.keras_fit", *job.arguments()]
    return [Contender("Keras 3", command), Contender("Keras 3, oneDNN", command, _ONEDNN)]


def pytorch(job: Job, python: str) -> list[Contender]:
    """It ships with oneDNN on."""
    command = [python, "-m", "benchmarks.peers.pytorch_loop", *job.arguments()]
    return [Contender("PyTorch", command), Contender("PyTorch, malloc tuned", command, _TUNED_MALLOC)]


def _shrunk(path: Path, side: int, target: Path) -> Path:
    with Image.open(path) as image:
        image.thumbnail((side, side))
        image.save(target, quality=90)
    return target
