"""Puts an export in its place, whole or not at all, and only over one of our own."""

import contextlib
import os
from collections.abc import Iterator, Sequence

from ..base.errors import UserError
from ..base.files import outputs, storage
from ..base.files.locking import Lease, locked
from ..base.signals import deferring_stop
from ..datasets.records.class_names import LABELS_FILE, write_class_names
from ..settings.export import TFLITE, ExportSettings


@contextlib.contextmanager
def claimed(path: str, settings: ExportSettings) -> Iterator[Lease]:
    folder, name = os.path.split(path)
    with (
        storage.failing_as(f"Cannot write --export_path={path}", "Choose a place that you may write to and has room."),
        storage.folder_unless_unused(folder),
        locked(folder, prefix=f".{name}") as lease,
    ):
        _restore_after_kill(path)
        _refuse_replacing(path, settings)
        yield lease


def publish(made: str, path: str, class_names: Sequence[str], lease: Lease) -> None:
    """Replaces an old export only once the new one is complete. The old class names are removed first."""
    staged, old, labels = _beside(path, "new"), _beside(path, "old"), f"{path}.{LABELS_FILE}"
    lease.confirm()
    try:
        for suffix in [""] if os.path.isfile(made) else [f"/{name}" for name in storage.files_below(made)]:
            storage.make_folder(os.path.dirname(staged + suffix))
            storage.copy(made + suffix, staged + suffix)
        with deferring_stop():
            lease.confirm()
            if outputs.is_our_tflite(path, "probabilities"):
                _refuse_edited(labels, path, class_names)
                storage.remove(labels)
            if storage.exists(path):
                storage.rename(path, old)
            storage.publish(staged, path)
            if class_names:
                write_class_names(labels, class_names)
    finally:
        lease.confirm()  # Otherwise the leftovers are another export's.
        _restore_after_kill(path)


def _refuse_replacing(path: str, settings: ExportSettings) -> None:
    labels = f"{path}.{LABELS_FILE}"
    if settings.format == TFLITE and storage.exists(labels) and not (outputs.is_our_tflite(path, "probabilities")):
        raise UserError(
            f"{labels} exists and belongs to no export of evenstep, so it stays. Choose another --export_path."
        )
    if not storage.exists(path) or (storage.is_folder(path) and not storage.list_names(path)):
        return
    if not outputs.is_ours(path):
        raise UserError(f"{path} exists and is not just an export of evenstep, so it stays. Choose {_elsewhere(path)}.")
    if not settings.overwrite:
        raise UserError(f"{path} exists. Add --overwrite to replace it, or choose {_elsewhere(path)}.")


def _refuse_edited(labels: str, path: str, new_names: Sequence[str]) -> None:
    *names, rest = (storage.read_bytes(labels) if storage.exists(labels) else b"").decode(errors="replace").split("\n")
    if rest or (
        names not in ([], [*new_names]) and not storage.read_bytes(path).endswith(outputs.tflite_trailer(names))
    ):
        raise UserError(f"{labels} may have been edited, so it stays. Move it, or choose another --export_path.")


def _elsewhere(path: str) -> str:
    """TF Serving watches a folder of numbered versions, and takes up the highest."""
    folder = os.path.dirname(path) if os.path.basename(path).isdecimal() else path
    versions = [int(name) for name in storage.list_names(folder) if name.isdecimal()] if storage.is_folder(path) else []
    return f"the next version, --export_path={folder}/{max(versions) + 1}" if versions else "another --export_path"


def _restore_after_kill(path: str) -> None:
    """Puts the old export back unless the new one is wholly in place, and removes leftovers.

    A bucket renames a folder file by file, so each of the three may hold a part.
    """
    old, staged = _beside(path, "old"), _beside(path, "new")
    if not storage.exists(path) and storage.exists(old):
        storage.rename(old, path)
    elif any(storage.files_below(staged)):
        for name in list(storage.files_below(old)):
            storage.make_folder(os.path.dirname(f"{path}/{name}"))
            storage.rename(f"{old}/{name}", f"{path}/{name}")
    storage.discard(old)
    storage.discard(staged)


def _beside(path: str, suffix: str) -> str:
    return os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.evenstep-{suffix}")
