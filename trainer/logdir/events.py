"""TensorBoard's event files, written so that they can be truncated to a checkpoint's step."""

import contextlib
import os
import re
import time

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.image import metadata as image_metadata
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.util.tensor_util import make_tensor_proto

from ...base.files import storage
from ...settings.options import FORGOTTEN, options_of, without_paths
from ...settings.train import TrainSettings
from ..validation import PREFIX

FOLDER = "train_logs"
_NAME = re.compile(r"events\.out\.tfevents\.(\d+)\.evenstep")
# Short files bound the cost of truncating, and of appending on a bucket, which uploads the file again.
_FILE_BYTES = 16 * 2**20


class EventLog:
    def __init__(self, logdir: str) -> None:
        self._folder = os.path.join(logdir, FOLDER)
        self._writer: tf.io.TFRecordWriter | None = None
        self._bytes = 0
        self._last_stamp = 0

    def start_after(self, step: int, keep_validation: bool) -> None:
        """Removes what follows `step` and, unless `keep_validation`, the scores of that step too."""
        storage.make_folder(self._folder)
        storage.discard_temporaries(self._folder)
        names = self._file_names()
        self._last_stamp = max((_stamp(name) for name in names), default=0)
        for name in reversed(names):
            if _truncate(os.path.join(self._folder, name), step, keep_validation):
                break
        # This tells a TensorBoard that is watching to forget the same steps.
        self._write(Event(step=step + 1, session_log=SessionLog(status=SessionLog.START)))

    def add(self, step: int, scalars: dict[str, float], pictures: dict[str, np.ndarray]) -> None:
        event = Event(step=step)
        for tag, value in scalars.items():
            event.summary.MergeFromString(scalar_pb(tag, value).SerializeToString())
        for tag, batch in pictures.items():
            _add_pictures(event, tag, batch)
        self._write(event)

    def add_settings(self, step: int, settings: TrainSettings) -> None:
        """As text, and at step 0 for the HParams tab too, which can show only one set of values for a run."""
        kept = [name for name, each in options_of(TrainSettings).items() if each.on_resume is not FORGOTTEN]
        shown = vars(settings) | without_paths(settings)
        values = {name: _plain(shown[name]) for name in sorted(kept)}
        # Indented, so that Markdown shows it as it is.
        text = "\n".join(f"    {line}" for name, value in values.items() for line in f"--{name}={value}".splitlines())
        event = Event(step=step)
        event.summary.MergeFromString(text_pb("settings", text).SerializeToString())
        if step == 0:
            event.summary.MergeFromString(hparams_pb(values, trial_id="").SerializeToString())  # Named as its folder.
        self._write(event)

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            with contextlib.suppress(*storage.FILE_ERRORS):  # Each event was flushed, or has raised already.
                writer.close()

    def _write(self, event: Event) -> None:
        if self._bytes > _FILE_BYTES:
            self.close()
        if self._writer is None:
            # TensorBoard reads files in the order of their names, whatever the clock did meanwhile.
            self._last_stamp = max(int(time.time()), self._last_stamp + 1)
            name = f"events.out.tfevents.{self._last_stamp}.evenstep"
            self._writer, self._bytes = tf.io.TFRecordWriter(os.path.join(self._folder, name)), 0
            self._writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        event.wall_time = time.time()
        self._writer.write(event.SerializeToString())
        self._writer.flush()
        self._bytes += event.ByteSize()

    def _file_names(self) -> list[str]:
        return sorted(filter(_NAME.fullmatch, storage.list_names(self._folder)), key=_stamp)


def _stamp(name: str) -> int:
    return int(name.split(".")[3])


def _plain(value: object) -> float | str:
    if isinstance(value, int | float):
        return value
    text = ",".join(value) if isinstance(value, tuple) else "" if value is None else str(value)
    return text.encode(errors="backslashreplace").decode()  # A path need not be UTF-8.


def _add_pictures(event: Event, tag: str, batch: np.ndarray) -> None:
    _, height, width, _ = batch.shape
    encoded = [tf.io.encode_png(np.round(image.clip(0, 1) * 255).astype(np.uint8)).numpy() for image in batch]
    value = event.summary.value.add(tag=tag)
    value.metadata.MergeFromString(image_metadata.create_summary_metadata(None, None).SerializeToString())
    value.tensor.MergeFromString(make_tensor_proto([b"%d" % width, b"%d" % height, *encoded]).SerializeToString())


def _truncate(path: str, step: int, keep_validation: bool) -> bool:
    """Trims one file. True if it reaches back before `step`, so that older files need no look."""
    events, is_whole = _read(path)
    stale = [event.step > step or (event.step == step and not keep_validation and _scores(event)) for event in events]
    kept = [event for event, is_stale in zip(events, stale, strict=True) if not is_stale]
    steps = [event.step for event in kept if event.HasField("summary")]
    if not steps:
        storage.remove(path)
    elif any(stale) or not is_whole:
        with storage.publishing(path) as staged, tf.io.TFRecordWriter(staged) as writer:
            for event in kept:
                writer.write(event.SerializeToString())
    return any(earlier < step for earlier in steps)


def _scores(event: Event) -> bool:
    return any(value.tag.startswith(PREFIX) for value in event.summary.value)


def _read(path: str) -> tuple[list[Event], bool]:
    """The events of a file, and whether it ends properly. A kill can leave half an event."""
    events = []
    try:
        for record in tf.data.TFRecordDataset(path).as_numpy_iterator():
            events.append(Event.FromString(record))
    except (tf.errors.DataLossError, DecodeError):
        return events, False
    return events, True
