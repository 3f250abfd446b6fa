"""TensorBoard's event files, written so that they can be truncated to a checkpoint's step."""

import contextlib
import os
import re
import time
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.hparams.summary_v2 import hparams

from ...base.files import storage
from ...base.tf_internals import import_event
from ...settings.options import FORGOTTEN, options_of, without_paths
from ...settings.train import TrainSettings
from ..validation import PREFIX

FOLDER = "train_logs"
_NAME = re.compile(r"events\.out\.tfevents\.(\d+)\.(.*\.)?evenstep")
# Short files bound the cost of truncating, and of appending on a bucket, which uploads the file again.
_FILE_BYTES = 16 * 2**20


class EventLog:
    def __init__(self, logdir: str) -> None:
        self._folder = os.path.join(logdir, FOLDER)
        self._writer: tf.summary.SummaryWriter | None = None
        self._path, self._is_lent = "", False

    def start_after(self, step: int, keep_validation: bool) -> None:
        """Removes what follows `step` and, unless `keep_validation`, the scores of that step too."""
        storage.make_folder(self._folder)
        storage.discard_temporaries(self._folder)
        for name in reversed(self._file_names()):
            if _truncate(os.path.join(self._folder, name), step, keep_validation):
                break
        with self._writing(step):  # This tells a TensorBoard that is watching to forget the same steps.
            start = Event(wall_time=time.time(), step=step + 1, session_log=SessionLog(status=SessionLog.START))
            import_event(start.SerializeToString())

    def add(self, step: int, scalars: dict[str, float], pictures: dict[str, np.ndarray]) -> None:
        with self._writing(step):
            for tag, value in sorted(scalars.items()):
                tf.summary.scalar(tag, value)
            for tag, batch in sorted(pictures.items()):
                tf.summary.image(tag, np.round(batch.clip(0, 1) * 255).astype(np.uint8), max_outputs=len(batch))

    def add_settings(self, step: int, settings: TrainSettings) -> None:
        """As text, and at step 0 for the HParams tab too, which can show only one set of values for a run."""
        kept = [name for name, each in options_of(TrainSettings).items() if each.on_resume is not FORGOTTEN]
        shown = vars(settings) | without_paths(settings)
        values = {name: _plain(shown[name]) for name in sorted(kept)}
        # Indented, so that Markdown shows it as it is.
        text = "\n".join(f"    {line}" for name, value in values.items() for line in f"--{name}={value}".splitlines())
        with self._writing(step):
            tf.summary.text("settings", text)
            if step == 0:
                hparams(values, trial_id="")  # Named as its folder.

    def lend_writer(self) -> tf.summary.SummaryWriter:
        """For a graph, which keeps it. So its file is the last of this launch."""
        self._is_lent = True
        return self._open()

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            with contextlib.suppress(*storage.FILE_ERRORS):  # Each event was flushed, or has raised already.
                writer.close()

    @contextlib.contextmanager
    def _writing(self, step: int) -> Iterator[None]:
        """The writer flushes at the end of the block."""
        if self._writer and not self._is_lent and tf.io.gfile.stat(self._path).length > _FILE_BYTES:
            self.close()
        with tf.device("CPU:0"), self._open().as_default(step), tf.summary.record_if(True):
            yield

    def _open(self) -> tf.summary.SummaryWriter:
        while self._writer is None:
            before = self._file_names()
            self._writer = tf.summary.create_file_writer(self._folder, max_queue=10**6, filename_suffix=".evenstep")
            [name] = set(self._file_names()).difference(before)
            self._path = os.path.join(self._folder, name)
            # TensorBoard reads files in the order of their names, which within one second is by chance.
            if any(_stamp(each) == _stamp(name) and each > name for each in before):
                self.close()
                storage.remove(self._path)
                time.sleep(1)
        return self._writer

    def _file_names(self) -> list[str]:
        return sorted(filter(_NAME.fullmatch, storage.list_names(self._folder)), key=_stamp)


def _stamp(name: str) -> int:
    return int(name.split(".")[3])


def _plain(value: object) -> float | str:
    if isinstance(value, int | float):
        return value
    text = ",".join(value) if isinstance(value, tuple) else "" if value is None else str(value)
    return text.encode(errors="backslashreplace").decode()  # A path need not be UTF-8.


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
