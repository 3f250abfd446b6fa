"""What would speed a run up, and by how much."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from ..base.console import say
from ..base.errors import UsageError
from ..base.parallel import usable_cores
from ..base.runtime import computes_bfloat16
from ..datasets.pipeline import stage_timing
from ..datasets.preprocessing.chain import Preprocessing
from ..planning.planned_run import Plan
from ..settings.train import TrainSettings
from ..trainer.distribute.cluster import Cluster
from ..trainer.distribute.devices import unused_gpu_advice
from . import trials
from .measuring import Measurements
from .rates import Rates

MEASURED, ESTIMATED, AT_MOST = "measured", "estimated", "at most"
_LEAST_GAIN = 1.1
_MOST_TRIALS = 6
# The next smaller of a family, and the ratio of their operations.
_SMALLER = {
    "resnet152": ("resnet101", 1.5),
    "resnet101": ("resnet50", 1.9),
    "resnet50": ("resnet18", 2.2),
    "resnet34": ("resnet18", 2.0),
    "vit_l16": ("vit_b16", 3.5),
    "vit_b16": ("vit_s16", 3.8),
    "vit_s16": ("vit_ti16", 3.7),
}


@dataclasses.dataclass(frozen=True)
class Remedy:
    stage: str
    gain: float  # The factor by which the whole run would speed up.
    basis: str  # Whether the gain is measured, estimated or an upper bound.
    advice: str


def find_remedies(plan: Plan, cluster: Cluster, measured: Measurements, seconds: float) -> list[Remedy]:
    """The remedies that gain enough, the bottleneck's first. Preprocessing is tried out, for `seconds` a trial."""
    rates = measured.rates
    found = list(_for_model(plan.settings, cluster, rates))
    if measured.samples:
        found += [*_for_reading(plan, measured), *_for_host(plan.settings, cluster, rates)]
        found += _tried(plan.settings, cluster, measured, seconds)
    worthwhile = [each for each in found if each.gain >= _LEAST_GAIN]
    return sorted(worthwhile, key=lambda each: (each.stage != rates.bottleneck, each.basis != MEASURED, -each.gain))


def _for_reading(plan: Plan, measured: Measurements) -> Iterator[Remedy]:
    assert plan.train
    rates = measured.rates
    best = functools.partial(Remedy, "read", rates.gain_if(read=math.inf), AT_MOST)
    if not all(plan.train.reads_locally):
        yield best("Add --cache_records, which copies the records to this machine once.")
    else:
        record_bytes = float(plan.train.sizes.mean())
        now, needed = (rate * record_bytes / 1e6 for rate in (rates.read, rates.read * rates.gain_if(read=math.inf)))
        yield best(f"Copy the records to a disk that gives {needed:,.2f} MB/s; they come at {now:,.2f}.")
        if plan.settings.shuffle_block == 1:
            yield best("On a hard disk or a network mount, add --shuffle_block=32, which reads longer pieces.")
    image_share = sum(map(len, measured.samples)) / len(measured.samples) / float(plan.train.sizes.mean())
    if image_share < 0.5:
        advice = f"Write the records again without their other keys: images are only {image_share:.0%} of their bytes."
        yield Remedy("read", rates.gain_if(read=1 / image_share), ESTIMATED, advice)


def _for_host(settings: TrainSettings, cluster: Cluster, rates: Rates) -> Iterator[Remedy]:
    stage = "decode" if rates.decode < rates.augment_on_host else "augment"
    if not rates.shares_cores and (gain := rates.gain_if_preprocessing(math.inf)) > 1:
        advice = f"Give each host {math.ceil(gain * usable_cores())} cores rather than {usable_cores()}."
        yield Remedy(stage, gain, ESTIMATED, advice)
    if cluster.device_type == "GPU" and not cluster.augments_on_device(settings):
        yield Remedy("augment", rates.gain_if(augment_on_host=math.inf), AT_MOST, "Set --augment_on=device.")
    if cluster.device_type == "CPU" and cluster.augments_on_device(settings):
        yield Remedy("augment", rates.gain_if(augment_on_device=math.inf), AT_MOST, "Set --augment_on=host.")
    if rates.shares_cores and rates.bottleneck != "model":
        yield Remedy(
            stage,
            rates.gain_if_preprocessing(2),
            ESTIMATED,
            f"Run on {2 * usable_cores()} cores, not {usable_cores()}.",
        )


def _tried(settings: TrainSettings, cluster: Cluster, measured: Measurements, seconds: float) -> Iterator[Remedy]:
    rates, samples, text = measured.rates, measured.samples, settings.pp_train

    @functools.cache
    def rate_of(pp_train: str, images: Sequence[bytes]) -> float:
        on_device = cluster.augments_on_device(settings) and not rates.shares_cores
        preprocessing = Preprocessing(pp_train, "pp_train", settings.image_size, on_device)
        images = stage_timing.usable(images, preprocessing)
        return stage_timing.preprocessing_rate(images, preprocessing, seconds, rates.shares_cores) if images else 0

    candidates: list[tuple[str, trials.Trial]] = []
    if rates.gain_if(decode=math.inf) >= _LEAST_GAIN:
        ways = (trials.rebuilt_images(text, samples, settings.image_size), trials.cheaper_decoding(text, samples))
        candidates += [("decode", each) for each in itertools.chain(*ways)]
    if rates.gain_if(augment_on_host=math.inf, augment_on_device=math.inf) >= _LEAST_GAIN:
        candidates += [("augment", each) for each in trials.cheaper_augmentation(text, samples)]
    if candidates:
        say("Trying remedies.")
    for stage, trial in sorted(candidates, key=lambda each: rates.by_stage[each[0]])[:_MOST_TRIALS]:
        try:
            by = rate_of(trial.pp_train, tuple(trial.samples)) / rate_of(text, tuple(samples[: len(trial.samples)]))
        except UsageError:  # The string does not work with this change.
            continue
        if by > 1:
            yield Remedy(stage, rates.gain_if_preprocessing(by), MEASURED, trial.advice)


def _for_model(settings: TrainSettings, cluster: Cluster, rates: Rates) -> Iterator[Remedy]:
    for by, advice in (*_on_this_hardware(settings, cluster), *_less_work(settings)):
        yield Remedy("model", rates.gain_if(model=by), ESTIMATED, advice)


def _on_this_hardware(settings: TrainSettings, cluster: Cluster) -> Iterator[tuple[float, str]]:
    """Rules of thumb, for changes that keep the model as it is."""
    on_cpu, share = cluster.device_type == "CPU", settings.batch_size // cluster.replicas
    if settings.debug:
        yield 1.5, "Add --nodebug, so that steps are compiled."
    if on_cpu:
        yield 20, unused_gpu_advice() or "Train on a GPU. The run takes the same steps there, so it can move midway."
    if settings.precision == "float32" and (not on_cpu or computes_bfloat16()):
        yield 1.7, "Set --precision=mixed_bfloat16, or mixed_float16 on a GPU from before 2020."
    if cluster.device_type == "GPU" and settings.jit_compile is False:
        yield 1.3, "Add --jit_compile."
    if on_cpu and settings.jit_compile and not settings.backbone.startswith("vit_"):
        yield 2, "Add --nojit_compile: on a CPU, XLA's convolutions are slow."
    if settings.micro_batch_size < min(share, 8 if on_cpu else 32):
        yield 1.3, f"Raise --micro_batch_size from {settings.micro_batch_size} towards {share}, as memory allows."


def _less_work(settings: TrainSettings) -> Iterator[tuple[float, str]]:
    """Changes to the model, with gains estimated from the count of operations."""
    if settings.image_size > 112:
        size = max(96, round(settings.image_size * 0.7 / 16) * 16)
        yield (settings.image_size / size) ** 2, f"If accuracy allows, set --image_size={size}."
    if settings.weight_source and not settings.freeze:
        yield 3, "If accuracy allows, train only the heads: --freeze=backbone."
    if not settings.weight_source and settings.backbone in _SMALLER:
        name, by = _SMALLER[settings.backbone]
        yield by, f"If accuracy allows, set --backbone={name}."
