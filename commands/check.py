"""`check`: read all the data, and list its errors, classes and sizes."""

import dataclasses

import numpy as np
import tensorflow as tf

from ..base.console import counted, progress_bar
from ..base.errors import UsageError, UserError, listing
from ..base.files import storage
from ..datasets.checking import findings
from ..datasets.checking.inspection import inspect
from ..datasets.checking.warnings import leaks, warnings
from ..datasets.images import contact_sheet
from ..datasets.pipeline.feeds import TrainingFeed
from ..datasets.pipeline.order import Order
from ..datasets.preprocessing.chain import Preprocessing, preprocessing_pair
from ..datasets.preprocessing.mixing import Mixing
from ..datasets.records.indexer import Indexer
from ..datasets.sets.opening import RunData, open_run_data
from ..planning.plan import earlier_run, flags_and_weights
from ..planning.source_records import with_temporary_records, with_unused_splits
from ..settings.data_refs import names_real_data
from ..settings.inspection import CheckSettings
from ..settings.resolution import note_needing_source
from ..settings.train import TrainFlags


@dataclasses.dataclass(frozen=True)
class Checked:
    sections: list[list[str]]  # Lines that describe the data.
    fault_count: int
    faults: list[str]
    warnings: list[str]
    remedies: list[str]
    contact_sheet: str  # Its path, if one was drawn.


def check(settings: CheckSettings) -> Checked:
    if settings.output:
        contact_sheet.check_path(settings.output)
    earlier = earlier_run(settings.request, trains=False)
    with with_temporary_records(settings.request, earlier) as request:
        flags = flags_and_weights(request, earlier, is_under_way=True)[0]
        note_needing_source(flags, request.typed)
        return _check(with_unused_splits(flags), settings.output)


def _check(flags: TrainFlags, output: str) -> Checked:
    if not names_real_data(flags):
        raise UsageError("--fake_data has nothing to check. Name the real data with --train_file_pattern or --dataset.")
    pp_train, pp_eval = preprocessing_pair(flags)
    data = open_run_data(flags, Indexer(flags.cache_records))
    for preprocessing in (pp_train, pp_eval):
        preprocessing.check_claims(data.classes.count, data.label_keys)
    with (
        storage.failing_as("Cannot read the data", "Check your access to it."),
        progress_bar("Checking", sum(map(len, data.by_title.values())), unit=" records") as bar,
    ):
        inspections = {
            title: inspect(records, pp_train if records is data.train else pp_eval, bar.update)
            for title, records in data.by_title.items()
        }
    sections = [list(findings.class_table(data))]
    sections += [list(findings.describe_set(title, data.by_title[title], each)) for title, each in inspections.items()]
    data.classes.note_oddities(data.train)
    if sheet := output if inspections["training"].kinds else "":
        _draw_samples(sheet, data, pp_train, flags)
    remedies = list(findings.remedies(data, inspections))
    (count, faults), leaked = findings.faults(data, inspections), list(leaks(data, inspections))
    return Checked(sections, count + len(leaked), faults + leaked, warnings(data, inspections), remedies, sheet)


def _draw_samples(path: str, data: RunData, preprocessing: Preprocessing, flags: TrainFlags) -> None:
    order = Order(len(data.train), max(2, contact_sheet.SAMPLES // flags.augment_repeats), block=1, seed=flags.seed)
    feed = TrainingFeed(data.train, preprocessing, order, True, flags.augment_repeats, Mixing.for_run(flags))
    batch = next(iter(feed.batches(0, tf.distribute.InputContext())))
    images, targets = feed.preprocess_on_device(batch)
    rows = zip(batch["mask"].numpy(), targets.classes.numpy(), targets.weights.numpy(), strict=True)
    captions = [
        _caption(classes, weights, data.classes.names) if is_valid else "bad record"
        for is_valid, classes, weights in rows
    ]
    black, white = feed.value_range
    contact_sheet.write_contact_sheet(path, (images.numpy() - black) / (white - black), captions)


def _caption(classes: np.ndarray, weights: np.ndarray, names: list[str]) -> str:
    lines = [
        (f"{weight:.0%} " if weight < 1 else "") + f"{label}: {names[label] if label < len(names) else '?'}"
        for label, weight in zip(classes, weights, strict=True)
        if label >= 0
    ]
    return "\n".join(lines) or "no class"


def run(settings: CheckSettings) -> None:
    checked = check(settings)
    sections = [*checked.sections, [f"Contact sheet: {checked.contact_sheet}"] * bool(checked.contact_sheet)]
    for heading, items in (("Faults", checked.faults), ("Warnings", checked.warnings)):
        sections.append([heading + listing(items, most=len(items))] * bool(items))
    if not checked.faults and not checked.warnings:
        sections.append(["No faults. `audit` also looks for near copies and wrong labels."])
    print("\n\n".join("\n".join(lines) for lines in sections if lines), flush=True)
    if checked.faults:
        raise UserError(" ".join([f"The data has {counted(checked.fault_count, 'fault')}.", *checked.remedies]))
    if checked.warnings and settings.strict:
        raise UserError(f"The data has {counted(len(checked.warnings), 'warning')}, and --strict allows none.")
