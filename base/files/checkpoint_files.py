"""The files of a TensorFlow checkpoint, by their exact names. TensorFlow itself treats a prefix as a glob."""

import contextlib
import os
import re
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import tensorflow as tf

from ..errors import UserError, reason
from ..tf_internals import checkpoint_readers
from . import storage
from .paths import absolute

SUFFIX = re.compile(r"\.(index|data-\d{5}-of-\d{5})$")
READER_ERRORS = (tf.errors.OpError, IndexError, RuntimeError, ValueError)
_NOT_LITERAL = re.compile(r"[*?[\\\ud800-\udfff]")  # Wildcards, and bytes that are not UTF-8.


def suffixes_of(prefix: str) -> list[str]:
    """The suffixes of a checkpoint's files. `.index` sorts last, and its presence marks the checkpoint as complete."""
    folder, stem = os.path.split(prefix)
    matches = map(SUFFIX.search, storage.list_names(folder or "."))
    return [match[0] for match in matches if match and match.string == stem + match[0]]


def remove(prefix: str) -> None:
    for suffix in reversed(suffixes_of(prefix)):
        storage.remove(prefix + suffix)


class Snapshot:
    """A copy of a checkpoint's values in the host's memory, which any thread can write while the variables change.

    TensorFlow's own asynchronous checkpoints report a failed write only at the next one.
    """

    def __init__(self, checkpoint: tf.train.Checkpoint, copied: Mapping[str, tf.Tensor]) -> None:
        """`copied` has the values that another snapshot holds already."""
        with tf.device("CPU:0"):
            self._tensors = {
                key: copied[key] if key in copied else tf.raw_ops.DeepCopy(x=read())
                for key, read in checkpoint_readers(checkpoint).items()
            }

    def below(self, root: str) -> dict[str, tf.Tensor]:
        return {key.removeprefix(root): tensor for key, tensor in self._tensors.items() if key.startswith(root)}

    def write(self, prefix: str) -> str:
        keys, tensors = zip(*self._tensors.items(), strict=True)
        with tf.device("CPU:0"):
            tf.raw_ops.SaveV2(prefix=prefix, tensor_names=keys, shape_and_slices=[""] * len(keys), tensors=tensors)
        return prefix


Writable: TypeAlias = tf.train.Checkpoint | Snapshot


def write(checkpoint: Writable, prefix: str) -> None:
    """Writes to a temporary folder first, so that a failure leaves the files at `prefix` as they were."""
    with storage.temporary_path(os.path.dirname(prefix)) as folder:
        storage.make_folder(folder)
        staged = checkpoint.write(os.path.join(folder, "ckpt"))
        for suffix in suffixes_of(staged):
            storage.publish(staged + suffix, prefix + suffix)


def require_writable_name(folder: str, flag: str) -> None:
    if re.search(r"[\ud800-\udfff]", folder):
        raise UserError(
            f"--{flag}={folder} is not UTF-8, and TensorFlow writes to no other paths. Choose another name."
        )


def literal(prefix: str) -> contextlib.AbstractContextManager[str]:
    """A prefix of the same checkpoint that TensorFlow takes literally."""
    if _NOT_LITERAL.search(prefix):
        return _under_plain_name(prefix, links=storage.is_local(prefix))
    return contextlib.nullcontext(prefix)


def literal_folder(folder: str, owner: object) -> str:
    """A path of the folder that TensorFlow takes literally, as long as the owner lives. Empty if a bucket has none."""
    if not _NOT_LITERAL.search(folder := absolute(folder)):
        return folder
    if not storage.is_local(folder):
        return ""
    storage.make_folder(folder)
    os.symlink(folder, link := os.path.join(tempfile.mkdtemp(), "folder"))
    weakref.finalize(owner, storage.discard, os.path.dirname(link))
    return link


@contextlib.contextmanager
def reading(prefix: str) -> Iterator[Any]:
    with literal(prefix) as plain:
        yield tf.compat.v1.train.NewCheckpointReader(plain)  # load_checkpoint can take a prefix for a folder.


def find_damage(prefix: str) -> str | None:
    """What is provably wrong with a checkpoint.

    TensorFlow's reader reports an outage and corruption alike, so a failure counts only if it repeats on a complete
    private copy. If no such copy can be made, the checkpoint's state is unknown, and a UserError is raised.
    """
    remedy = f"It may well be intact. Check your access to it and the room in {tempfile.gettempdir()}, and try again."
    with storage.failing_as(f"Cannot read {prefix} now", remedy):
        with contextlib.suppress(*READER_ERRORS):
            _read_all(prefix)
            return None
        with _under_plain_name(prefix, links=False) as copy:
            try:
                _read_all(copy)
            except tf.errors.ResourceExhaustedError:
                raise  # A lack of memory proves nothing.
            except READER_ERRORS as error:
                return reason(error).replace(copy, prefix)
    return None


def _read_all(prefix: str) -> None:
    """Reading a tensor checks it against its stored checksum."""
    with reading(prefix) as reader:
        for key in reader.get_variable_to_shape_map():
            reader.get_tensor(key)


@contextlib.contextmanager
def _under_plain_name(prefix: str, links: bool) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        for suffix in suffixes_of(prefix):
            if links:
                os.symlink(os.path.abspath(prefix + suffix), os.path.join(folder, f"ckpt{suffix}"))
            else:
                storage.copy(prefix + suffix, os.path.join(folder, f"ckpt{suffix}"))
        yield os.path.join(folder, "ckpt")
