"""Stores what a release writes and prints: `python tests/released/make.py CHECKOUT FOLDER`.

Run it once for each release, with a checkout of that release. What it made is never edited or made again.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

ROOT_MARK = "{ROOT}"  # Stands for the folder in the stored JSON files.
DATA = "--train_file_pattern=records/train-* --validation_file_pattern=records/validation-* --batch_size=8"
LENGTH = "--max_iters=6 --stop_at=3 --report_interval=1 --eval_interval=3 --save_interval=3"
RUNS = {
    "delg": "--delg_global_features --backbone=vit_mu4 --backbone_options=width=16,mlp=32,dropout=0.1 --image_size=16 "
    "--delg_embedding_layer_dim=16 --delg_scale_factor_init=8 --autoencoder_dimensions=8 --ema_decay=0.9 "
    "--micro_batch_size=4",
    "classifier": "--task=classify --backbone=mlp --image_size=8 --optimizer=adamw --initial_lr=0.001 --mixup_alpha=1 "
    "--pp_train=decode|inception_crop(8)|flip_lr|randaug(1,2)|{value_range} --dropout_rate=0.2 --weight_decay=0.1",
    "plugin": "--plugin=plugin.py --task=focal --backbone=two_convolutions --backbone_options=width=8 --image_size=16 "
    "--pp_train=decode|resize(16)|darken(0.3)|{value_range}",
}
INTERFACE = """
import dataclasses, inspect, json
from base.runtime import load_tensorflow
load_tensorflow()
import evenstep_api, flags
def arguments(name):
    return list(inspect.signature(getattr(evenstep_api, name)).parameters) if name != "LOCAL_FEATURES" else []
commands = {name: {flag: each.default for flag, each in c.options.items()} for name, c in flags._COMMANDS.items()}
print(json.dumps({"flags": commands, "api": {name: arguments(name) for name in evenstep_api.__all__}}))
"""
EXPORTED = """
import json, sys, tensorflow as tf
photo = tf.io.read_file("photos/red/0.jpg")
signature = tf.saved_model.load(sys.argv[1]).signatures["serving_bytes"]
print(json.dumps({name: each.numpy().tolist() for name, each in signature(image_bytes=photo[None]).items()
                  if each.dtype.is_floating}))
"""


def write_photos(folder):
    random = np.random.default_rng(0)
    for number, name in enumerate(("red", "green", "blue")):
        (folder / name).mkdir(parents=True)
        for index in range(8):
            pixels = random.integers(0, 160, (6, 6, 3), np.uint8)
            pixels[..., number] += 90
            Image.fromarray(pixels).resize(tuple(random.integers(24, 40, 2))).save(folder / name / f"{index}.jpg")


def make(checkout, folder):
    def python(*words, cwd=folder):
        return subprocess.run([sys.executable, *words], cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout

    def evenstep(command):
        return python(checkout / "main.py", *command.split())

    def lines(text):
        return [json.loads(line) for line in text.splitlines()]

    write_photos(folder / "photos")
    example = re.search(r"```python\n(.*?)```", (checkout / "docs/plugins.md").read_text(), re.DOTALL)[1]
    (folder / "plugin.py").write_text(example)
    evenstep("build --source=photos --output_directory=records --validation_split_size=0.25 --num_shards=2")
    outputs = json.loads(python("-c", INTERFACE, cwd=checkout))
    for name, flags in RUNS.items():
        evenstep(f"--logdir={name} {DATA} {LENGTH} {flags}")
        shutil.copytree(folder / name, folder / "scratch")
        kind = "global" if name == "delg" else "classifier"
        evenstep(f"export --logdir=scratch --export_path=scratch/out --export_kind={kind}")
        outputs[name] = {
            "export": json.loads(python("-c", EXPORTED, "scratch/out")),
            "eval": json.loads(evenstep("eval --logdir=scratch --checkpoint=best")),
            "predict": lines(evenstep("predict --logdir=scratch --images=photos/red")),
        }
        evenstep("--logdir=scratch")
        outputs[name]["metrics"] = lines((folder / "scratch/metrics.jsonl").read_text())
        shutil.rmtree(folder / "scratch")
    evenstep("index --logdir=delg --images=photos --index_path=index")
    outputs["search"] = lines(evenstep("search --index_path=index --images=photos/green/0.jpg --top_k=5"))
    (folder / "outputs.json").write_text(json.dumps(outputs, indent=1))
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)
    for path in folder.rglob("*.json"):
        path.write_text(path.read_text().replace(str(folder), ROOT_MARK))
    for path in folder.rglob(".lock"):
        path.write_text("process 1 on host")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        make(Path(sys.argv[1]).resolve(), Path(work).resolve())
        shutil.copytree(work, sys.argv[2])
