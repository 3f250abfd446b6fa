"""The files that users ask for by name. One is replaced only if evenstep wrote it, which only this module decides."""

import contextlib
import io
import os
import re
import zipfile
import zlib
from collections.abc import Sequence

from ..errors import UserError
from . import storage

MARK = "written_by_evenstep"  # In each page, picture, SavedModel and checkpoint.
MARK_IN_SAVED_MODEL = f"assets.extra/{MARK}"
_HEAD_BYTES = 1024
# Other programs would stumble over a mark in these formats, so ours start as nobody else's do. Patterns.
_STARTS = (
    *(b"id,label,predicted,score,correct,group", b"id,label,relevant,average_precision,", b'id,"landmarks"\r\n'),
    *(b"class_index,label,examples,", b"true label,predicted label,", rb"true \\ predicted,"),
    *(b"kind,set,id,other_set,", b"new_label,old_label", b"id,label,loss\r\n", b"id,label,run,answer,"),
    rb"\x93NUMPY\x01\x00\xb6\x02\{'descr': '<f4', ",  # With a header of 704 bytes.
    rb"\x08.\x12\x08evenstep",  # ONNX: the version of its format, then the producer.
    # The pictures and pages of release 0.3.
    b".*Drawn by evenstep",
    b".*'unsafe-inline'\">\n<title>(Search results|Errors of the model|Audit of the images)<",
)
_IN_SAVED_MODEL = re.compile(
    rf"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d{{5}}-of-\d{{5}})|assets\.extra/(labels\.txt|{MARK})|\.DS_Store"
)


def is_ours(path: str) -> bool:
    if storage.is_folder(path):
        files = list(storage.files_below(path))
        if "saved_model.pb" not in files or not all(map(_IN_SAVED_MODEL.fullmatch, files)):
            return False
        # Those of releases 0.2 and 0.3 have only the names of their functions to show.
        return MARK_IN_SAVED_MODEL in files or _holds(f"{path}/saved_model.pb", "serving_bytes", "__inference_by_name_")
    head = storage.read_bytes(path, _HEAD_BYTES)
    return (
        MARK.encode() in head
        or bool(re.match(b"|".join(_STARTS), head, re.DOTALL))
        or is_our_tflite(path, "probabilities", "global_descriptor")
    )


def is_our_tflite(path: str, *outputs: str) -> bool:
    """By the names of its input and its output, which is one of these. Tools for metadata append a zip file."""
    if not storage.exists(path) or storage.is_folder(path) or storage.read_bytes(path, 8)[4:] != b"TFL3":
        return False
    content = storage.read_bytes(path)
    is_enriched = b"TFLITE_METADATA" in content or zipfile.is_zipfile(io.BytesIO(content))
    has_our_names = b"serving_default_images:0\0" in content and any(f"{x}\0".encode() in content for x in outputs)
    return has_our_names and not is_enriched


def tflite_trailer(class_names: Sequence[str]) -> bytes:
    """Ends a TFLite file, where its readers do not look, and tells whether the labels beside it were edited."""
    return f"{MARK} {zlib.crc32(chr(10).join(class_names).encode()):08x}".encode()


def check(path: str, flag: str) -> None:
    with _writing(path, flag):
        if storage.exists(path) and storage.read_bytes(path, 1) and not is_ours(path):
            raise UserError(f"{path} exists and is not marked as evenstep's, so it stays. Choose another --{flag}.")


def write(path: str, content: bytes, flag: str) -> None:
    check(path, flag)
    with _writing(path, flag):
        storage.make_folder(os.path.dirname(path))
        storage.write_atomically(path, content)


def _holds(path: str, *texts: str) -> bool:
    content = storage.read_bytes(path)
    return all(text.encode() in content for text in texts)


def _writing(path: str, flag: str) -> contextlib.AbstractContextManager[None]:
    return storage.failing_as(f"Cannot write {path}", f"Choose a --{flag} that you may write to and that has room.")
