"""Tells a file's format by its content, and reads it. To add a format, write its reader and ask for it here."""

import contextlib
import tarfile
import zlib

from ...base.errors import UserError
from ...base.runtime import load_tensorflow
from ...settings.build import BuildSettings
from ..images.origins import Spool
from .listing import Listing
from .tables import read_table
from .webdataset import read_tar

TEXT, PARQUET, TAR, PACKED_TAR, RECORDS, IDX = "text", "Parquet", "tar", "packed tar", "records", "IDX"
_HEAD_BYTES = 512
_OTHER_PACKERS = (b"\xfd7zXZ", b"BZh")
_GZIP, _GIT_LFS = b"\x1f\x8b", b"version https://git-lfs"


def format_of(path: str) -> str:
    with open(path, "rb") as file:
        raw = head = file.read(2**16)
    with contextlib.suppress(zlib.error):
        head = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(raw, _HEAD_BYTES)  # GZIP or ZLIB.
    if raw.startswith(_GIT_LFS):
        raise UserError(f"{path} is only a Git LFS pointer to the data. Run `git lfs pull` in its repository.")
    if raw.startswith(b"PAR1"):
        return PARQUET
    if _is_record(raw) or _is_record(head):
        return RECORDS
    if head[257:262] == b"ustar" or (raw.startswith(_OTHER_PACKERS) and tarfile.is_tarfile(path)):
        return TAR if raw[257:262] == b"ustar" else PACKED_TAR
    if head[:1] not in (b"", b"\0") and raw.startswith(_GZIP) and head != raw:
        raise UserError(f"{path} is a compressed table or text. Unpack it with `gunzip`, and name that file.")
    return IDX if raw.startswith(_GZIP) or b"\0\0\x08" <= raw[:3] <= b"\0\0\x0e" else TEXT


def read_listing(path: str, settings: BuildSettings, spool: Spool) -> Listing:
    """The slow imports wait until a file needs them."""
    kind = format_of(path)
    if kind == PARQUET:
        from .parquet import read_parquet

        return read_parquet(path, settings, spool)
    if kind == RECORDS:
        load_tensorflow()
        from .records import read_records

        return read_records(path, settings, spool)
    if kind in (TAR, PACKED_TAR):
        return read_tar(path, settings, spool if kind == PACKED_TAR else None)
    return read_table(path, settings)


def _is_record(head: bytes) -> bool:
    """A record's length takes eight bytes, of which the upper four are zero, and its checksum follows."""
    return head[4:8] == bytes(4) and any(head[:4]) and any(head[8:12]) and head[257:262] != b"ustar"
