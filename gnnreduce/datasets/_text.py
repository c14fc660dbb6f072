"""Turns bytes into text, which the readers take as UTF-8."""

import codecs
import re
from pathlib import Path
from typing import Any

from gnnreduce.datasets._files import DatasetError, refuse_web_page

# A declaration that can be read as ASCII is not in UTF-16, although .NET writes that it is.
_XML_DECLARATION = re.compile(
    rb"""\s*<\?xml[^>]*\sencoding\s*=\s*["'](?!utf-?16)([\w.:-]+)""", re.I
)
_NOT_TEXT = (
    "holds a NUL byte, so it is not a text file, nor a binary format that can be read; UTF-32 is "
    "not read, and UTF-16 without a byte-order mark needs --charset utf-16le or utf-16be"
)


def find_charset(name: str) -> Any:
    """The character set that the web knows by this name, or else Python; None if neither does."""
    import webencodings

    try:
        "".encode(name)  # Python's codecs include such as `hex`, which are not for text.
        own = webencodings.Encoding(name, codecs.lookup(name))
    except (LookupError, ValueError):
        own = None
    return webencodings.lookup(name) or own


def to_utf8(path: Path, data: bytes, charset: str) -> bytes:
    """The text as UTF-8, without a byte-order mark; lines end in LF or CRLF."""
    if declared := _XML_DECLARATION.match(data[:200]):
        charset = declared[1].decode().lower()
    # ASCII is its own UTF-8, and two more copies of a large edge list take a tenth of its time.
    if charset != "utf-8" or not data.isascii():
        # Files that were joined have a mark in the middle too.
        data = _decode(path, data, charset, bool(declared)).replace("\ufeff", "").encode()
    if b"\0" in data:
        line = 1 + data.count(b"\n", 0, data.index(0))
        raise DatasetError(f"{path}, line {line}: {_NOT_TEXT}")
    if re.search(rb"\r[^\n]", data[: 1 << 16]):
        # Without the look behind, each return of a run would be tried against all the rest.
        data = re.sub(rb"(?<!\r)\r+\n", b"\n", data).replace(b"\r", b"\n")
    data = data.removesuffix(b"\x1a")
    refuse_web_page(path, data)
    if not data or data.isspace():
        raise DatasetError(f"{path}: the file is empty")
    return data


def _decode(path: Path, data: bytes, charset: str, is_declared: bool) -> str:
    import webencodings

    if (encoding := find_charset(charset)) is None:
        raise DatasetError(f"{path}, line 1: declares the unknown character set {charset!r}")
    try:
        return webencodings.decode(data, encoding, errors="strict")[0]
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding.replace("charmap", "latin-1"))
        if "\0" in before or (error.encoding == "utf-8" and b"\0" in data):
            raise DatasetError(f"{path}: {_NOT_TEXT}") from error
        line = 1 + (before.count("\n") or before.count("\r"))
        advice = (
            "correct the encoding in its XML declaration"
            if is_declared
            else "name the file's character set with --charset, such as --charset windows-1252 "
            "for a CSV from Excel"
        )
        raise DatasetError(
            f"{path}, line {line}: the byte 0x{error.object[error.start]:02x} is not valid "
            f"{error.encoding.replace('charmap', charset)}; {advice}"
        ) from error
