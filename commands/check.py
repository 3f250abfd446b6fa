"""`check`: read all the data, and list its faults, classes and sizes."""

import dataclasses

import numpy as np
import tensorflow as tf

from base import storage
from base.console import counted, progress_bar
from base.faults import Fault, FlagFault
from commands.requested import run_to_inspect, settings_and_weights
from datasets.checking import contact_sheet, report
from datasets.checking.inspection import inspect
from datasets.indexing import Indexer
from datasets.preprocessing import Preprocessing, preprocessing_pair
from datasets.run_data import RunData, open_run_data
from datasets.training_feed import TrainingFeed
from settings.check import CheckRequest
from settings.data_refs import names_real_data
from settings.train import TrainSettings


def run(asked: CheckRequest) -> None:
    request, own = asked
    if own.output:
        contact_sheet.check_path(own.output)
    run = run_to_inspect(request)
    settings, _ = settings_and_weights(request, run, is_under_way=True)
    if not names_real_data(settings):
        raise FlagFault("--fake_data has nothing to check. Name the real data with --train_file_pattern or --dataset.")
    pp_train, pp_eval = preprocessing_pair(settings)
    data = open_run_data(settings, Indexer(settings.cache_records))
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
    faults = report.faults(data, inspections)
    sections = [
        report.class_table(data),
        *(
            report.describe_set(title, data.by_title[title], each, data.classes if title in data.classified else None)
            for title, each in inspections.items()
        ),
        report.shared_images(data, inspections),
        ["Faults", *(f"  {line}" for line in faults)] if faults else ["No faults."],
    ]
    print("\n\n".join(filter(None, ("\n".join(lines) for lines in sections))), flush=True)
    data.classes.note_oddities(data.train)
    if own.output and inspections["training"].kinds:
        _draw_samples(own.output, data, pp_train, settings)
    if faults:
        raise Fault(" ".join([f"The data has {counted(len(faults), 'fault')}.", *report.remedies(data, inspections)]))


def _draw_samples(path: str, data: RunData, preprocessing: Preprocessing, settings: TrainSettings) -> None:
    count = max(2, contact_sheet.SAMPLES // settings.augment_repeats) * settings.augment_repeats
    sheet_settings = dataclasses.replace(settings, batch_size=count, shuffle_block=1, max_bad_records=count)
    feed = TrainingFeed.for_run(data.train, preprocessing, sheet_settings)
    batch = next(iter(feed.batches(0, tf.distribute.InputContext())))
    images, targets = feed.finish(batch)
    rows = zip(batch["mask"].numpy(), targets.classes.numpy(), targets.weights.numpy(), strict=True)
    captions = [
        _caption(classes, weights, data.classes.names) if sound else "bad record" for sound, classes, weights in rows
    ]
    black, white = feed.value_range
    contact_sheet.write_contact_sheet(path, (images.numpy() - black) / (white - black), captions)
    print(f"Contact sheet: {path}")


def _caption(classes: np.ndarray, weights: np.ndarray, names: list[str]) -> str:
    return "\n".join(
        (f"{weight:.0%} " if len(classes) > 1 else "") + f"{label}: {names[label] if 0 <= label < len(names) else '?'}"
        for label, weight in zip(classes, weights, strict=True)
    )
