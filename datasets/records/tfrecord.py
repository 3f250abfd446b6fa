"""The TFRecord format, plain or inside GZIP, ZLIB or ArrayRecord. The content tells which, never the name.

TensorFlow's own reader allocates whatever a length claims, and cannot continue past a damaged record.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import google_crc32c

from ...base.errors import UserError, reason
from ...base.files import storage
from ..images.headers import MAX_RECORD_BYTES, OVER_MAX_BYTES

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")
HEADER_BYTES = _HEADER.size
FRAMING_BYTES = _HEADER.size + _FOOTER.size
PLAIN, GZIP, ZLIB, ARRAY_RECORD, UNKNOWN = "plain", "GZIP", "ZLIB", "ArrayRecord", "unknown"
_CHUNK_BYTES = 2**22
_RIEGELI_SIGNATURE = bytes.fromhex("83af70d10d884a3f")  # ArrayRecord files are Riegeli files.
_ARRAY_RECORDS_AT_ONCE = 64


class BrokenShard(Exception):
    """Nothing past this point can be found. The text completes "The shard ... at record n"."""


class Frame(NamedTuple):
    record: bytes
    stored_checksum: int

    @property
    def is_intact(self) -> bool:
        return _checksum(self.record) == self.stored_checksum


def frames(chunks: Iterable[bytes]) -> Iterator[Frame]:
    """The records in a stream of bytes, however that is cut into chunks."""
    pending: list[bytes] = []
    pending_bytes, needed = 0, HEADER_BYTES
    for chunk in chunks:
        pending.append(chunk)
        pending_bytes += len(chunk)
        if pending_bytes < needed:
            continue
        buffer, start = b"".join(pending), 0
        while (needed := _frame_bytes(buffer, start)) <= pending_bytes - start:
            end = start + needed - _FOOTER.size
            yield Frame(buffer[start + HEADER_BYTES : end], _FOOTER.unpack_from(buffer, end)[0])
            start += needed
        pending, pending_bytes = [buffer[start:]], pending_bytes - start
    if pending_bytes:
        raise BrokenShard("is cut short")


def framed(record: bytes) -> bytes:
    length = len(record).to_bytes(8, "little")
    return length + _FOOTER.pack(_checksum(length)) + record + _FOOTER.pack(_checksum(record))


def is_header(content: bytes) -> bool:
    return len(content) >= HEADER_BYTES and _checksum(content[:8]) == _HEADER.unpack_from(content)[1]


def _frame_bytes(buffer: bytes, start: int) -> int:
    """The bytes needed from `start` on: the next header, or its whole record once the header is there."""
    if len(buffer) - start < HEADER_BYTES:
        return HEADER_BYTES
    length, stored_checksum = _HEADER.unpack_from(buffer, start)
    if _checksum(buffer[start : start + 8]) != stored_checksum:
        raise BrokenShard("has a corrupt length field")
    if length > MAX_RECORD_BYTES:
        raise BrokenShard(f"claims {length:,} bytes, {OVER_MAX_BYTES},")
    return length + FRAMING_BYTES


def _checksum(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def container_of(path: str) -> str:
    with storage.open_file(path) as file:
        head = file.read(HEADER_BYTES)
    if not head or is_header(head):  # First, since a length may begin with the same bytes as a compressed stream.
        return PLAIN
    if head.startswith(b"\x1f\x8b"):
        return GZIP
    if head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0:
        return ZLIB
    return ARRAY_RECORD if head.startswith(_RIEGELI_SIGNATURE) else UNKNOWN


def plain_chunks(path: str, container: str) -> Iterator[bytes]:
    if container == ARRAY_RECORD:
        return _from_array_record(path)
    chunks = storage.read_chunks(path)
    return _inflated(chunks, container) if container in (GZIP, ZLIB) else chunks


def _inflated(chunks: Iterator[bytes], container: str) -> Iterator[bytes]:
    """A little at a time, however well the data was compressed. Files joined by `cat` hold several streams."""
    window = zlib.MAX_WBITS | (16 if container == GZIP else 0)
    stream = zlib.decompressobj(window)
    try:
        for chunk in chunks:
            while chunk := (chunk.lstrip(b"\0") if stream.eof else chunk):
                stream = zlib.decompressobj(window) if stream.eof else stream
                yield stream.decompress(chunk, _CHUNK_BYTES)
                chunk = stream.unused_data if stream.eof else stream.unconsumed_tail
        yield stream.flush()
    except zlib.error:
        raise BrokenShard(f"has damaged {container} data, met") from None
    if not stream.eof:
        raise BrokenShard("is cut short")


def _from_array_record(path: str) -> Iterator[bytes]:
    try:
        from array_record.python.array_record_module import ArrayRecordReader
    except ImportError:  # TFDS installs it only on Linux.
        raise UserError(
            f"{path} is an ArrayRecord file, and this system lacks the package array_record. "
            "Install it, or run `prepare` with another --data_dir, which writes TFRecord files."
        ) from None
    reader = ArrayRecordReader(path)
    try:
        total = reader.num_records()
        for start in range(0, total, _ARRAY_RECORDS_AT_ONCE):
            yield b"".join(map(framed, reader.read(start, min(start + _ARRAY_RECORDS_AT_ONCE, total))))
        reader.close()  # A failure to open the file is only raised here.
    except RuntimeError as error:
        raise BrokenShard(f"has damaged {ARRAY_RECORD} data ({reason(error)}), met") from None
