"""Draws docs/ops.jpg, the picture grid of the page on preprocessing: `python -m docs.draw_ops`."""

import io
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

import evenstep_api  # noqa: F401 (it makes the checkout importable as `evenstep`)

# isort: split
from evenstep.base.runtime import load_tensorflow

_SIZE = 160
_RANDOM_OPS = (
    *("inception_crop(160)", "flip_lr", "pad_and_crop(20)", "rotate(45)", "affine(20, 0.1, (0.7, 1.2), 20)"),
    *("color_jitter(0.5, 0.5, 0.5, 0.2)", "cutout(60)", "random_erasing(1)", "gridmask((0.3, 0.5))"),
    *("gridmask(0.6, fill='noise')", "randaug(2, 7)"),
)


def main() -> None:
    load_tensorflow()
    import tensorflow as tf

    from evenstep.base.randomness import seeds_at
    from evenstep.datasets.images.contact_sheet import write_contact_sheet
    from evenstep.datasets.ops.randaugment import ALL_OPS
    from evenstep.datasets.preprocessing.chain import Preprocessing
    from evenstep.datasets.preprocessing.mixing import Mixing

    def sample(photo: np.ndarray, op: str, number: int) -> np.ndarray:
        Image.fromarray(photo).save(content := io.BytesIO(), "PNG")
        pipeline = Preprocessing(f"decode|central_crop|resize({_SIZE}, 'area')|{op}", "pp_train", _SIZE)
        return pipeline(tf.constant(content.getvalue()), seeds_at(0, number)).numpy() / np.float32(255)

    temple, flower = load_sample_images().images
    tiles = [("unchanged", sample(temple, "", 0))]
    tiles += [(op, sample(temple, op, 2 * n + draw)) for n, op in enumerate(_RANDOM_OPS) for draw in (0, 1)][:-1]
    pair = tf.stack([sample(temple, "", 0), sample(flower, "", 0)])
    for flag, mixing in (("--mixup_alpha", Mixing(1, 0)), ("--cutmix_alpha", Mixing(0, 1))):
        tiles.append((flag, mixing(pair, tf.range(2), seeds_at(0, tf.range(2)), tf.fill([2, 2], 0.6))[0][0].numpy()))
    tiles += [(f"randaug: {name}", sample(temple, f"randaug(1, 7, ['{name}'])", 0)) for name in ALL_OPS]
    captions = [caption.replace("(", "\n(", 1) if len(caption) > 24 else caption for caption, _ in tiles]
    write_contact_sheet(str(Path(__file__).with_name("ops.jpg")), [image for _, image in tiles], captions)


if __name__ == "__main__":
    main()
