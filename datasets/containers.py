"""Gets plain TFRecord bytes out of a shard, whatever it is packed in. The content decides, never the name."""

import zlib
from collections.abc import Iterator

from base import storage
from base.faults import Fault, reason
from datasets.framing import HEADER_BYTES, BrokenShard, framed, is_header

PLAIN, GZIP, ZLIB, ARRAY_RECORD, UNKNOWN = "plain", "GZIP", "ZLIB", "ArrayRecord", "unknown"
_CHUNK_BYTES = 2**22
_RIEGELI_SIGNATURE = bytes.fromhex("83af70d10d884a3f")  # ArrayRecord files are Riegeli files.
_ARRAY_RECORDS_AT_ONCE = 64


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
    return _inflated(_chunks(path), container) if container in (GZIP, ZLIB) else _chunks(path)


def _chunks(path: str) -> Iterator[bytes]:
    with storage.open_file(path) as file:
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")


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
        raise Fault(
            f"{path} is an ArrayRecord file, and this system lacks the package array_record. "
            "Install it, or run `prepare` with another --data_dir, which writes TFRecord files."
        ) from None
    reader = ArrayRecordReader(path)
    try:
        total = reader.num_records()
        for start in range(0, total, _ARRAY_RECORDS_AT_ONCE):
            yield b"".join(map(framed, reader.read(start, min(start + _ARRAY_RECORDS_AT_ONCE, total))))
        reader.close()  # This is where a file that never opened says so.
    except RuntimeError as error:
        raise BrokenShard(f"has damaged {ARRAY_RECORD} data ({reason(error)}), met") from None
