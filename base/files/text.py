"""Turns the bytes of a file that someone typed or saved into text."""

import io
import math
import re
import unicodedata
from typing import BinaryIO

import charset_normalizer

from ..console import notice
from ..errors import UserError

SAVE_AS_UTF8 = "save it as UTF-8"
_WESTERN = "cp1252"  # What Excel's plain "CSV" is in most of Europe and the Americas.
_UNMARKED = ["utf_16_le", "utf_16_be"]
_ENCODINGS = ["utf_8", "utf_16", "utf_32", _WESTERN, *_UNMARKED]  # In order of preference.
_INVISIBLE = "\ufeff\u200b\x1a"  # Byte-order marks, also of joined files, zero-width spaces and DOS's end of file.


def decode_lines(content: bytes, path: str) -> list[str]:
    """The lines of a file, without the spaces around them or blank lines at the end."""
    text = content.decode(find_encoding(io.BytesIO(content), path))
    lines = [trimmed(line) for line in re.split(r"\r*\n|\r", text)]
    while lines and not lines[-1]:
        lines.pop()
    return lines


def trimmed(text: str) -> str:
    return text.strip().strip(_INVISIBLE).strip()


def unquoted(text: str) -> str:
    """As pasted from a shell."""
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] in "'\"" else text


def normalized(name: str) -> str:
    """One spelling per name: macOS stores accents in file names apart from their letters."""
    return unicodedata.normalize("NFC", name).strip()


def find_encoding(file: BinaryIO, path: str, remedy: str = SAVE_AS_UTF8) -> str:
    # Lists of names are not prose: the library's scores would refuse a line of symbols, and rank UTF-16 first for a
    # short UTF-8 file. So it is asked for every reading that fits, without a threshold.
    matches = charset_normalizer.from_bytes(
        _excerpt(file), cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # The library groups decodings of equal hash as submatches, which can hide Windows-1252 behind UTF-16.
    readings = (each for match in matches for each in (match, *match.submatch))
    if not (encoding := min((each.encoding for each in readings if _is_text(each)), key=_ENCODINGS.index, default="")):
        raise UserError(
            f"{path} is not a text file in Unicode or Windows-1252, or it holds zero bytes. "
            f"If it is a workbook or an archive, export or unpack it. Otherwise {remedy}."
        )
    if encoding == _WESTERN:
        file.seek(0)
        lines = enumerate((line for piece in file for line in piece.splitlines()), start=1)
        number, line = next((number, line.decode(encoding)) for number, line in lines if not line.isascii())
        notice(
            f"{path} is not UTF-8, so it is read as Windows-1252. "
            f"If line {number} should not read {line[:200]!r}, {remedy}."
        )
    return encoding


def _excerpt(file: BinaryIO) -> bytes:
    """The first block and all that are not plain ASCII. The others reveal no encoding, and a table can have 500 MB."""
    blocks = iter(lambda: file.read(4096), b"")
    return next(blocks, b"") + b"".join(block for block in blocks if not block.isascii() or b"\0" in block)


def _is_text(reading: charset_normalizer.CharsetMatch) -> bool:
    """Nearly any bytes are valid UTF-16 without a byte-order mark, but then they give few Latin letters."""
    text = str(reading)
    is_latin = 2 * len(text[:2048].encode("latin-1", "ignore")) > len(text[:2048])
    return "\0" not in text and (is_latin or reading.encoding not in _UNMARKED)
