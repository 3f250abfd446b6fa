"""What a recipe with --adapt makes of the training data. docs/results.md has the runs that these rules come from."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

from ..settings.build import CLASS, held_out_share
from ..settings.layers import Choice
from ..settings.resolution import examples_per_step
from ..settings.train import SPEED, TrainFlags

CENTRE = 0.75  # Of the shorter side: what is left of a photo whose subject is in its middle.
STRONG_WEIGHTS = "hf:timm/convnext_tiny.fb_in22k"
_ENOUGH_TO_JUDGE = 30
_FAMILIAR = 2.3  # Signs and drawings stay below 2, and photos of things reach 3 and more.
_ENOUGH_HELD_OUT, _LEAST_HELD_OUT_SHARE = 300, 0.1
_MANY_CLASSES, _MOST_FITTED_CLASSES = 100, 5000
_LEAST_SIDE, _LEAST_UNFAMILIAR_SIDE, STRIDE = 160, 96, 32
_LARGE_SET, _EXAMPLES_TO_LEARN_FROM = 10_000, 25_000
_FITTED_HEAD_RATE = 1e-3
_MOST_VALIDATIONS = 10


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    examples: int
    classes: int
    usual_class_size: int
    side: float  # Of a square with the area of the median photo.
    aspect: float  # The median photo's width over its height.
    elongation: float  # The long side over the short one, which a tenth of the photos exceed.
    # For each class of a sample, the thumbnails whose nearest other one has that class; and the same of their mirrors.
    recognised: Sequence[int]
    recognised_in_mirror: Sequence[int]
    # How many photos searched for their class in a sample, and their mean average precision by what was compared.
    judged: int
    by_chance: float
    by_thumbnails: float
    by_network: float
    by_network_on_centres: float

    @property
    def is_familiar(self) -> bool:
        """Whether pretraining has taught the network much about such pictures, as about objects and not about signs.

        Without evidence it is assumed, since a few photos could teach a network little else.
        """
        lead, plain_lead = self.by_network - self.by_chance, self.by_thumbnails - self.by_chance
        return self.judged < _ENOUGH_TO_JUDGE or lead > max(_FAMILIAR * plain_lead, 0.02)


def for_split(photos: int, divisible_classes: int) -> Iterator[Choice]:
    """These come first, since all others may look only at the photos that are left to train on.

    `divisible_classes` could be held out whole, and then searched.
    """
    share = held_out_share(photos, max(_LEAST_HELD_OUT_SHARE, _ENOUGH_HELD_OUT / photos))
    yield Choice("validation_split_size", share, f"enough of {photos:,} photos for an honest score")
    if divisible_classes >= _MANY_CLASSES:
        yield Choice("split_by", CLASS, f"{divisible_classes:,} classes are enough to score search on unseen ones")


def for_weights(data: Fingerprint, flags: TrainFlags, searches: bool = False) -> Iterator[Choice]:
    """On other pictures, the recipe's small network learns more in the same time."""
    if not data.is_familiar:
        return
    lead = f"mAP {data.by_network:.0%} against {data.by_thumbnails:.0%} by thumbnails"
    why = f"pretraining knows such pictures ({lead})" if data.judged >= _ENOUGH_TO_JUDGE else "there are few photos"
    yield Choice("init_from", STRONG_WEIGHTS, f"{why}, so more pretraining pays")
    if flags.adapt == SPEED:
        yield Choice("image_size", _LEAST_SIDE, "the time goes into detail, and not into further passes")
    elif searches:
        yield Choice("image_size", _LEAST_SIDE, "search adds a larger scale of its own")


def for_size(data: Fingerprint, flags: TrainFlags, multiple: int) -> Iterator[Choice]:
    """`multiple` is the side of the backbone's patch, or its stride."""
    # Enlarging gives photos the scale that pretraining knows. Other pictures gain more from passes than from pixels.
    wanted = (
        max(data.side, _LEAST_SIDE) if data.is_familiar else max(data.side // STRIDE * STRIDE, _LEAST_UNFAMILIAR_SIDE)
    )
    size = multiple * math.ceil(wanted / multiple)
    if size < flags.image_size:
        yield Choice("image_size", size, f"the photos have about {data.side:.0f} pixels a side")


def for_view(data: Fingerprint) -> Iterator[Choice]:
    flip, about_mirror = _flip(data)
    resampling = '"bicubic", antialias=True'
    scores = f"mAP {data.by_network_on_centres:.0%} against {data.by_network:.0%}"
    if data.judged >= _ENOUGH_TO_JUDGE and data.elongation < 2 and data.by_network_on_centres >= data.by_network:
        # Training crops magnify things, so validation does too (Touvron et al., 2019).
        scored = f"resize_small({{image_size/{CENTRE}}}, {resampling})|central_crop({{image_size}})"
        crop, about_crop = "area_min=40", f"a photo's centre tells its class as well as all of it ({scores})"
    else:
        is_mild = data.elongation < 2 and data.by_network_on_centres > 0.8 * data.by_network
        ratios = f"ratio_min={0.75 * data.aspect:.3g}, ratio_max={1.33 * data.aspect:.3g}"
        scored, crop = f"resize({{image_size}}, {resampling})", f"area_min={65 if is_mild else 90}, {ratios}"
        about_crop = _why_whole(data, scores)
    train = f"decode_jpeg_and_inception_crop({{image_size}}, {crop}, method={resampling}){flip}|{{value_range}}"
    yield Choice("pp_train", train, about_mirror)
    yield Choice("pp_eval", f"decode(precise=True)|{scored}|{{value_range}}", about_crop)


def _why_whole(data: Fingerprint, scores: str) -> str:
    if data.elongation >= 2:
        return f"no crop, as photos are up to {data.elongation:.1f} times as long as they are wide"
    if data.judged < _ENOUGH_TO_JUDGE:
        return "no crop, as nothing tells whether a photo's centre suffices"
    return f"no crop, as a photo's centre tells its class less well than all of it ({scores})"


def _flip(data: Fingerprint) -> tuple[str, str]:
    """A wrong flip costs whole classes, and a missed one next to nothing. So it takes evidence to flip."""
    before, after = sum(data.recognised), sum(data.recognised_in_mirror)
    if before < _ENOUGH_TO_JUDGE:
        return "", "no flips, as too few photos tell whether a mirror image keeps its class"
    pairs = zip(data.recognised, data.recognised_in_mirror, strict=True)
    if after < 0.8 * before:
        return "", f"no flips, as a mirror takes {1 - after / before:.0%} of the recognised thumbnails from their class"
    if any(own >= 6 and mirrored <= own / 4 for own, mirrored in pairs):
        return "", "no flips, as some class is not recognised in a mirror"
    return "|flip_lr", "flips, as a mirror image keeps its class"


def for_search(data: Fingerprint) -> Iterator[Choice]:
    yield Choice("descriptor_loss", "supcon", "a pair loss has no class centres to learn first")
    if data.classes >= _MANY_CLASSES:
        size = 128 if data.classes >= 5 * _MANY_CLASSES else 64
        yield Choice(
            "batch_size", size, f"among {data.classes:,} classes, a small batch seldom holds two that are alike"
        )
    if data.usual_class_size < 4:
        yield Choice("images_per_class", 2, f"the usual class has only {data.usual_class_size}")


def for_head(data: Fingerprint, flags: TrainFlags) -> Iterator[Choice]:
    """A quick run has time for a head or for fine-tuning, and only strong weights do better with the head."""
    has_time = flags.adapt != SPEED or flags.init_from == STRONG_WEIGHTS
    if data.is_familiar and has_time and 1 < data.classes <= _MOST_FITTED_CLASSES:
        yield Choice("fit_head", True, "the frozen network's features are worth a classifier of their own")


def for_fitted_head(flags: TrainFlags) -> Iterator[Choice]:
    """The backbone's own rate stays as it was."""
    scale = flags.initial_lr * flags.backbone_lr_scale / _FITTED_HEAD_RATE
    yield Choice("initial_lr", _FITTED_HEAD_RATE, "a fitted head needs only small steps")
    yield Choice("backbone_lr_scale", float(f"{scale:.2g}"), "the rate that suits these weights")


def for_head_alone() -> Iterator[Choice]:
    """A run needs a step to be saved, and this one changes nothing."""
    values = {"freeze": "backbone", "max_iters": 1, "warmup_steps": 0, "initial_lr": 0.0, "backbone_lr_scale": 1.0}
    reason = "a pass or two of fine-tuning would add nothing to the fitted head"
    yield from (Choice(*each, reason) for each in values.items())


def for_length(data: Fingerprint, flags: TrainFlags) -> Iterator[Choice]:
    least, epochs, reason = 50 if flags.adapt == SPEED else 100, flags.epochs, ""
    if data.examples > _LARGE_SET:
        epochs, reason = min(epochs, 3.0), f"{data.examples:,} photos teach enough in few passes"
    elif flags.adapt != SPEED and not data.is_familiar:
        epochs = max(epochs, min(20.0, float(round(_EXAMPLES_TO_LEARN_FROM / data.examples))))
        reason = "pretraining knows little of what tells these pictures apart"
    if epochs * data.examples < least * examples_per_step(flags):
        yield Choice("max_iters", least, f"the fewest steps that are worth taking, for {data.examples:,} photos")
    elif epochs != flags.epochs:
        yield Choice("epochs", epochs, reason)


def for_schedule(flags: TrainFlags, steps: int, validation_cost: int) -> Iterator[Choice]:
    """`validation_cost` is the number of training examples that take as long as one validation."""
    if steps == 1:
        return
    yield Choice("warmup_steps", steps // 10, "a tenth of the run")
    if validation_cost and not flags.patience:
        count = min(_MOST_VALIDATIONS, max(1, steps * examples_per_step(flags) // (10 * validation_cost)))
        yield Choice("eval_interval", -(-steps // count), "so that validating takes little of the time")
