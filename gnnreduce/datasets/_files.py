"""Turns a file into bytes or UTF-8 text, within the limits that keep a bad file harmless."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# Real edge lists shrink 3 to 10 times and XML up to 50; a deflate bomb reaches 1,000.
FREE_EXPANSION = 64 << 20
MAX_EXPANSION_RATIO = 200
FREE_NODES = 1_000_000
NODES_PER_EDGE = 10

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh[1-9]1AY&SY": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class DatasetError(ValueError):
    """A dataset cannot be read. The message names the file and the cause."""


def memory_budget() -> int:
    """The most bytes that the contents of one file may expand to: half the machine's memory."""
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2
    except (AttributeError, ValueError, OSError):
        return 8 << 30


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gnnreduce"


def check_expansion(path: Path, stored: int, expanded: int) -> None:
    if expanded > FREE_EXPANSION + MAX_EXPANSION_RATIO * stored:
        raise DatasetError(
            f"{path}: expands to more than {MAX_EXPANSION_RATIO} times its size, like a "
            "compression bomb; if you trust it, store it uncompressed"
        )
    if expanded > memory_budget():
        raise DatasetError(f"{path}: expands to more than half of this machine's memory")


def check_declared_nodes(path: Path, nodes: int, edges: int) -> None:
    """Refuses a node count that costs the file a few bytes and the reader gigabytes."""
    limit = FREE_NODES + NODES_PER_EDGE * edges
    if not 0 <= nodes <= limit:
        raise DatasetError(
            f"{path}: declares {nodes:,} nodes but lists only {edges:,} edges; "
            f"the limit for a file of this size is {limit:,} nodes"
        )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Reports the failures of the file system and of decompression under the file's name."""
    try:
        yield
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, gzip.BadGzipFile) as error:
        raise DatasetError(f"{path}: truncated or damaged ({error})") from error
    except OSError as error:
        raise DatasetError(f"{path}: {error.strerror or error}") from error


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    with reading(path):
        with path.open("rb") as file:
            refuse_web_page(path, file.read(512))
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if any(m.flag_bits & 1 for m in members):
                raise DatasetError(f"{path}: protected by a password; unpack it first")
            # zipfile bounds the output of a read for these two methods only.
            if any(
                m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members
            ):
                raise DatasetError(f"{path}: unsupported kind of compression; unpack it first")
            check_expansion(path, path.stat().st_size, sum(m.file_size for m in members))
            yield archive


def refuse_web_page(path: Path, head: bytes) -> None:
    if re.match(rb"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body)\b", head[:512], re.I):
        raise DatasetError(f"{path}: holds an HTML page, not data; download it again")
    if head.startswith(b"version https://git-lfs"):
        raise DatasetError(f"{path}: holds a Git LFS pointer, not data; run `git lfs pull`")


def read_bytes(path: Path) -> bytes:
    """The contents of a file, decompressed."""
    with reading(path):
        data = path.read_bytes()
        if data.startswith(b"PK\x03\x04"):
            data = _only_member(path)
        for magic, decompressor in _DECOMPRESSORS.items():
            if re.match(magic, data):
                data = _decompress(path, data, decompressor)
                break
    refuse_web_page(path, data)
    return data


def _decompress(path: Path, data: bytes, decompressor: Callable[..., Any]) -> bytes:
    """Reads block by block, to refuse a bomb before it has taken the memory."""
    stored, expanded = io.BytesIO(data), io.BytesIO()
    with decompressor(stored) as stream:
        while block := stream.read(1 << 20):
            expanded.write(block)
            check_expansion(path, stored.tell(), expanded.tell())
    return expanded.getvalue()


def _only_member(path: Path) -> bytes:
    with open_zip(path) as archive:
        members = [m for m in archive.infolist() if not m.is_dir() and "__MACOSX" not in m.filename]
        if any(m.filename in ("[Content_Types].xml", "mimetype") for m in members):
            raise DatasetError(f"{path}: is a spreadsheet workbook; save the sheet as CSV")
        if len(members) != 1:
            raise DatasetError(f"{path}: holds {len(members)} files; unpack it and name one")
        with archive.open(members[0]) as member:
            return member.read(members[0].file_size)


def to_utf8(path: Path, data: bytes, notes: list[str]) -> bytes:
    """Text in any usual encoding as UTF-8, without a byte-order mark; lines end in LF or CRLF."""
    wide = next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), None)
    head = data[:200]
    if wide is None and head.count(0) > len(head) // 4:
        wide = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    if wide:
        try:
            data = data.decode(wide).encode()
        except UnicodeError as error:
            raise DatasetError(f"{path}: truncated, or not a text file ({error})") from error
    if b"\0" in data:
        raise DatasetError(f"{path}: not a text file, nor a binary format that can be read")
    if not data.isascii():
        try:
            data.decode()
        except UnicodeError:
            notes.append(f"{path.name} is not UTF-8 and was read as Windows-1252")
            # Its five undefined bytes stay distinct, or different ids would merge.
            text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", "backslashreplace")
            data = text.encode()
        # Files that were joined have a mark in the middle too.
        data = data.replace(codecs.BOM_UTF8, b"")
    if re.search(rb"\r(?!\n)", data[: 1 << 16].rstrip(b"\r")):
        data = re.sub(rb"\r+\n|\r", b"\n", data)
    data = data.removesuffix(b"\x1a")
    refuse_web_page(path, data)
    if not data or data.isspace():
        raise DatasetError(f"{path}: the file is empty")
    return data


def read_text(path: Path, notes: list[str]) -> bytes:
    return to_utf8(path, read_bytes(path), notes)
