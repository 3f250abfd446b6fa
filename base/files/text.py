"""Turns the bytes of a file that someone typed or saved into text."""

import codecs
import io
import re
import unicodedata
from typing import BinaryIO

from ..console import notice
from ..errors import UserError

SAVE_AS_UTF8 = "save it as UTF-8"
_WESTERN = "cp1252"  # What Excel's plain "CSV" is in most of Europe and the Americas.
_UNMARKED = ["utf_16_le", "utf_16_be"]
_ENCODINGS = ["utf_8", _WESTERN, *_UNMARKED]  # For a file without a byte-order mark, in order of preference.
_BYTE_ORDER_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf_32",  # First, since it can begin as UTF-16's does.
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf_16",
    (codecs.BOM_UTF8,): "utf_8",
}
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
    excerpt = _excerpt(file)
    marked = [name for mark, name in _BYTE_ORDER_MARKS.items() if excerpt.startswith(mark)]
    if not (encoding := next((each for each in marked[:1] or _ENCODINGS if _is_text(excerpt, each)), "")):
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


def _is_text(content: bytes, encoding: str) -> bool:
    """Nearly any bytes are valid UTF-16 without a byte-order mark, but then they give few Latin letters."""
    try:
        text = content.decode(encoding)
    except UnicodeError:
        return False
    is_latin = 2 * len(text[:2048].encode("latin-1", "ignore")) > len(text[:2048])
    return "\0" not in text and (is_latin or encoding not in _UNMARKED)
