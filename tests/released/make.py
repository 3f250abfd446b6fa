"""Stores what a release writes and prints: `python tests/released/make.py CHECKOUT FOLDER`.

Run it once for each release, with a checkout of that release. What it made is never edited or made again.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

ROOT_MARK = "{ROOT}"  # Stands for the folder in the stored JSON files.
MODEL = "--backbone=vit_mu4 --backbone_options=width=16,mlp=32 --image_size=16 --batch_size=8"
LENGTH = "--max_iters=6 --stop_at=3 --report_interval=1 --eval_interval=3 --save_interval=3"
RECORDS = "--train_file_pattern=records/train-* --validation_file_pattern=records/validation-*"
RUNS = {
    "source": f"--source=photos --split_by=random --validation_split_size=0.25 {LENGTH} --delg_global_features "
    "--delg_embedding_layer_dim=16 --delg_scale_factor_init=8 --autoencoder_dimensions=8",
    "deterministic": f"{RECORDS} {LENGTH} --task=classify --deterministic --micro_batch_size=2 --optimizer=adamw "
    "--initial_lr=0.003",
    "patient": f"{RECORDS} --task=classify --max_iters=20 --eval_interval=1 --patience=2 --initial_lr=0.05",
}
EXPORTED = """
import json, sys, tensorflow as tf
signatures, photos = tf.saved_model.load("export").signatures, [tf.io.read_file(path) for path in sys.argv[1:]]
outputs = {"classify_bytes": "probabilities", "describe_bytes": "descriptors"}
print(json.dumps({name: signatures[name](image_bytes=tf.stack(photos))[key].numpy().tolist()
                  for name, key in outputs.items()}))
"""


def write_photos(folder, count, seed):
    """In each class, the first is a PNG and the second lies on its side, so that `build` converts them."""
    random, on_its_side = np.random.default_rng(seed), Image.Exif()
    on_its_side[ExifTags.Base.Orientation] = 6
    for number, name in enumerate(("red", "green", "blue")):
        (folder / name).mkdir(parents=True)
        for index in range(count):
            pixels = random.integers(0, 160, (6, 6, 3), np.uint8)
            pixels[..., number] += 40
            photo = Image.fromarray(pixels).resize(tuple(random.integers(24, 40, 2)))
            options = {"exif": on_its_side} if index == 1 else {}
            photo.save(folder / name / f"{index}.{'jpg' if index else 'png'}", **options)


def make(checkout, folder):
    def python(*words):
        command = [sys.executable, *words]
        return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout

    def evenstep(command):
        return python(checkout / "main.py", *command.split())

    def lines(text):
        return [json.loads(line) for line in text.splitlines()]

    write_photos(folder / "photos", 8, seed=0)
    write_photos(folder / "new", 3, seed=1)
    evenstep("build --source=photos --output_directory=records --validation_split_size=0.25 --num_shards=2")
    outputs = {}
    for name, flags in RUNS.items():
        evenstep(f"--logdir={name} {MODEL} {flags}")
        shutil.copytree(folder / name, folder / "scratch")
        outputs[name] = {
            "eval": json.loads(evenstep("eval --logdir=scratch")),
            "eval_new": json.loads(evenstep("eval --logdir=scratch --source=new")),
            "predict": lines(evenstep("predict --logdir=scratch --images=new/red")),
            "predict_best": lines(evenstep("predict --logdir=scratch --images=new/red --checkpoint=best")),
        }
        evenstep("--logdir=scratch")
        outputs[name]["metrics"] = lines((folder / "scratch/metrics.jsonl").read_text())
        shutil.rmtree(folder / "scratch")
    for name, flags in {"index": "", "small_index": "--scales=1 --max_side=20"}.items():
        evenstep(f"index --logdir=source --source=photos --index_path={name} {flags}")
        evenstep(f"index --index_path={name} --remove=photos/red/3.jpg")
        outputs[name] = lines(evenstep(f"search --index_path={name} --images=new/red --top_k=99"))
    for path in ("export", "export.tflite"):
        evenstep(f"export --logdir=deterministic --export_path={path}")
    outputs["export"] = json.loads(python("-c", EXPORTED, *sorted(folder.glob("new/red/*"))))
    evenstep("embed --index_path=index --output=vectors.npy")
    (folder / "outputs.json").write_text(json.dumps(outputs))
    for path in folder.rglob("*.json"):
        path.write_text(path.read_text().replace(str(folder), ROOT_MARK))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        make(Path(sys.argv[1]).resolve(), Path(work).resolve())
        shutil.copytree(work, sys.argv[2])
