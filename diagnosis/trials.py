"""Changes that might speed up decoding and augmenting, each as a preprocessing string and images to try it on."""

import dataclasses
import io
import re
import shlex
import statistics
from collections.abc import Iterator, Sequence

from PIL import Image

from ..datasets.building.encoding import encode_rgb
from ..datasets.ops.op import Op
from ..datasets.ops.registry import SIZING_OPS
from ..datasets.preprocessing.op_strings import Step, parse_steps

_FUSED = "decode_jpeg_and_inception_crop"
# The two ops agree in their first three arguments, and in the names of the others.
_FUSABLE_CROP = re.compile(r"inception_crop\([^,]*(, *[\d.]+){0,2}(, *\w+ *=[^,]+)*\)")
_COSTLY_METHOD = re.compile(r"""["'](area|bicubic|gaussian|lanczos\d|mitchellcubic)["']""")
_SIDE_OVER_IMAGE_SIZE = 3  # Leaves a small crop of the shorter side about as many pixels as the model sees.
_MOST_REWRITTEN = 12


@dataclasses.dataclass(frozen=True)
class Trial:
    advice: str
    pp_train: str
    samples: Sequence[bytes]


def rebuilt_images(pp_train: str, samples: Sequence[bytes], image_size: int) -> Iterator[Trial]:
    """Trials on smaller or re-encoded copies of the first few `samples`."""
    try:
        images = [Image.open(io.BytesIO(each)) for each in samples[:_MOST_REWRITTEN]]
        side, limit = statistics.median_low(max(each.size) for each in images), _SIDE_OVER_IMAGE_SIZE * image_size
        if side > 1.4 * limit:
            smaller = [_rewritten(each, limit, each.format == "JPEG") for each in images]
            advice = f"Build the records again with --max_side={limit}; these images have about {side:,} pixels a side."
            yield Trial(advice, pp_train, smaller)
        if side > 128 and statistics.mode(each.format for each in images) != "JPEG":
            as_jpeg = [_rewritten(each, max(each.size), as_jpeg=True) for each in images]
            yield Trial("Save the images as JPEG, and build the records again.", pp_train, as_jpeg)
    except (OSError, Image.DecompressionBombError):  # TensorFlow reads them, but Pillow does not.
        return


def cheaper_decoding(pp_train: str, samples: Sequence[bytes]) -> Iterator[Trial]:
    calls = [step.place.call for step in parse_steps(pp_train, "pp_train")]
    if calls[0] == "decode" and calls[1:] and _FUSABLE_CROP.fullmatch(calls[1]):
        calls = [calls[1].replace("inception_crop", _FUSED), *calls[2:]]
        yield _with_string("Decode only the crop", calls, samples)
    if re.fullmatch(rf"{_FUSED}\(.+\)", calls[0]) and "scaled" not in calls[0]:
        scaled = [calls[0].removesuffix(")") + ", scaled=True)", *calls[1:]]
        yield _with_string("Decode large JPEGs at a fraction of their size", scaled, samples)
    if _COSTLY_METHOD.search(pp_train):
        plain = [_COSTLY_METHOD.sub('"bilinear"', call) for call in calls]
        yield _with_string("Resize bilinearly, which is coarser", plain, samples)


def cheaper_augmentation(pp_train: str, samples: Sequence[bytes]) -> Iterator[Trial]:
    steps = parse_steps(pp_train, "pp_train")
    optional = [step for step in steps[1:] if _augments(step)]
    sized = 1 + max(number for number, step in enumerate(steps) if step.name in SIZING_OPS or not number)
    if early := [step for step in steps[:sized] if step in optional]:
        in_order = [step for step in steps[:sized] if step not in early] + early + steps[sized:]
        yield _with_string("Augment after resizing", [step.place.call for step in in_order], samples)
    for dropped in optional:
        if not dropped.name.startswith("flip_"):
            others = [step.place.call for step in steps if step is not dropped]
            yield _with_string(f"Do without {dropped.name}, if accuracy allows", others, samples)


def _augments(step: Step) -> bool:
    return isinstance(step.op, Op) and not step.op.normalises and step.name not in SIZING_OPS


def _with_string(advice: str, calls: Sequence[str], samples: Sequence[bytes]) -> Trial:
    text = "|".join(calls)
    return Trial(f"{advice}: --pp_train={shlex.quote(text)}", text, samples)


def _rewritten(image: Image.Image, side: int, as_jpeg: bool) -> bytes:
    rgb = image.convert("RGB")
    rgb.thumbnail((side, side))
    return encode_rgb(rgb, as_jpeg).content
