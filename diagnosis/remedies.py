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
from .rates import Rates

MEASURED, ESTIMATED, AT_MOST = "measured", "estimated", "at most"
_LEAST_GAIN = 1.1
_MOST_TRIALS = 6


@dataclasses.dataclass(frozen=True)
class Remedy:
    stage: str
    gain: float  # The factor by which the whole run would speed up.
    basis: str  # Whether the gain is measured, estimated or an upper bound.
    advice: str


def find_remedies(plan: Plan, cluster: Cluster, rates: Rates, samples: list[bytes], seconds: float) -> list[Remedy]:
    """The remedies that gain enough, the bottleneck's first. Preprocessing is tried out, for `seconds` a trial."""
    rules = _for_model(plan.settings, cluster)
    found = [Remedy("model", rates.gain_if(model=by), ESTIMATED, advice) for by, advice in rules]
    if samples:
        found += [*_for_input(plan, cluster, rates), *_tried(plan.settings, cluster, rates, samples, seconds)]
    worthwhile = [each for each in found if each.gain >= _LEAST_GAIN]
    return sorted(worthwhile, key=lambda each: (each.stage != rates.bottleneck, each.basis != MEASURED, -each.gain))


def _for_model(settings: TrainSettings, cluster: Cluster) -> Iterator[tuple[float, str]]:
    """Rules of thumb, each with the factor by which the model's step would speed up."""
    on_cpu, share = cluster.device_type == "CPU", settings.batch_size // cluster.replicas
    if settings.debug:
        yield 1.5, "Add --nodebug, so that steps are compiled."
    if on_cpu:
        yield 20, unused_gpu_advice() or "Train on a GPU. The run takes the same steps there, so it can move midway."
    if settings.precision == "float32" and (not on_cpu or computes_bfloat16()):
        yield 1.7, "Set --precision=mixed_bfloat16, or mixed_float16 on a GPU from before 2020."
    if settings.micro_batch_size < min(share, 8 if on_cpu else 32):
        yield 1.3, f"Raise --micro_batch_size from {settings.micro_batch_size} towards {share}, as memory allows."
    if settings.image_size > 112:
        size = max(96, round(settings.image_size * 0.7 / 16) * 16)
        yield (settings.image_size / size) ** 2, f"If accuracy allows, set --image_size={size}."
    if settings.weight_source and not settings.freeze:
        yield 3, "If accuracy allows, train only the heads: --freeze=backbone."


def _for_input(plan: Plan, cluster: Cluster, rates: Rates) -> Iterator[Remedy]:
    assert plan.train
    gain = rates.gain_if(read=math.inf)
    if all(plan.train.reads_locally):
        now = rates.read * float(plan.train.sizes.mean()) / 1e6
        advice = f"Copy the records to a disk that gives {gain * now:,.2f} MB/s; they come at {now:,.2f}."
        if plan.settings.shuffle_block == 1:
            advice += " On a hard disk or a network mount, add --shuffle_block=32, which reads longer pieces."
    else:
        advice = "Add --cache_records, which copies the records to this machine once."
    yield Remedy("read", gain, AT_MOST, advice)
    if rates.bottleneck in ("decode", "augment"):
        advice = f"Give each host {2 * usable_cores()} cores rather than {usable_cores()}."
        yield Remedy(rates.bottleneck, rates.gain_if_preprocessing(2), ESTIMATED, advice)
    if cluster.device_type == "GPU" and not cluster.augments_on_device(plan.settings):
        yield Remedy("augment", rates.gain_if(augment_on_host=math.inf), AT_MOST, "Set --augment_on=device.")


def _tried(
    settings: TrainSettings, cluster: Cluster, rates: Rates, samples: list[bytes], seconds: float
) -> Iterator[Remedy]:
    text = settings.pp_train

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
