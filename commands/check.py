"""`check`: read all the data, and list its errors, classes and sizes."""

import numpy as np
import tensorflow as tf

from ..base.console import counted, progress_bar
from ..base.errors import UsageError, UserError, listing
from ..base.files import storage
from ..datasets.checking import findings
from ..datasets.checking.inspection import Inspections, inspect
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


def run(settings: CheckSettings) -> None:
    if settings.output:
        contact_sheet.check_path(settings.output)
    earlier = earlier_run(settings.request, trains=False)
    with with_temporary_records(settings.request, earlier) as request:
        flags = flags_and_weights(request, earlier, is_under_way=True)[0]
        note_needing_source(flags, request.typed)
        _report(*_inspect_all(with_unused_splits(flags), settings.output), settings)


def _inspect_all(flags: TrainFlags, output: str) -> tuple[RunData, Inspections]:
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
    data.classes.note_oddities(data.train)
    if output and inspections["training"].kinds:
        _draw_samples(output, data, pp_train, flags)
    return data, inspections


def _report(data: RunData, inspections: Inspections, settings: CheckSettings) -> None:
    (count, faults), warnings = findings.faults(data, inspections), findings.warnings(data, inspections)
    sections = ["\n".join(findings.class_table(data))]
    sections += ["\n".join(findings.describe_set(title, found)) for title, found in inspections.items()]
    if settings.output and inspections["training"].kinds:
        sections.append(f"Contact sheet: {settings.output}")
    lists = [name + listing(each, len(each)) for name, each in (("Faults", faults), ("Warnings", warnings)) if each]
    sections += lists or ["No faults. `audit` also looks for near copies and wrong labels."]
    print("\n\n".join(sections), flush=True)
    if faults:
        raise UserError(" ".join([f"The data has {counted(count, 'fault')}.", *findings.remedies(data, inspections)]))
    if warnings and settings.strict:
        raise UserError(f"The data has {counted(len(warnings), 'warning')}, and --strict allows none.")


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
