"""Turns a file into bytes, within the limits that keep a bad file harmless."""

import bz2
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

ZIP_MAGIC = b"PK\x03\x04"
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh[1-9]1AY&SY": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}


class DatasetError(ValueError):
    """A dataset cannot be read or stored. It is a `ValueError` that names the file and the cause.

    Example:
        >>> from gnnreduce.datasets import load
        >>> try:
        ...     load("karate", decimal=";")
        ... except DatasetError as error:
        ...     print(error)
        --decimal must be '.' or ',', got ';'
    """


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
def open_zip(path: Path, data: bytes | None = None) -> Iterator[zipfile.ZipFile]:
    """The archive at `path`, or in `data` if that has been read from there."""
    with reading(path), path.open("rb") if data is None else io.BytesIO(data) as file:
        refuse_web_page(path, file.read(512))
        stored = file.seek(0, os.SEEK_END)
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            if any(m.flag_bits & 1 for m in members):
                raise DatasetError(f"{path}: protected by a password; unpack it first")
            # zipfile bounds the output of a read for these two methods only.
            if any(
                m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members
            ):
                raise DatasetError(f"{path}: unsupported kind of compression; unpack it first")
            check_expansion(path, stored, sum(m.file_size for m in members))
            yield archive


def refuse_web_page(path: Path, head: bytes) -> None:
    if re.match(rb"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body)\b", head[:512], re.I):
        raise DatasetError(f"{path}: holds an HTML page, not data; download it again")
    if head.startswith(b"version https://git-lfs"):
        raise DatasetError(f"{path}: holds a Git LFS pointer, not data; run `git lfs pull`")


def read_bytes(path: Path) -> bytes:
    """The contents of a file, decompressed. A workbook stays the archive that it is."""
    with reading(path):
        data = path.read_bytes()
        if data.startswith(ZIP_MAGIC):
            data = _only_member(path, data)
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


def files_in(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [m for m in archive.infolist() if not m.is_dir() and "__MACOSX" not in m.filename]


def _only_member(path: Path, data: bytes) -> bytes:
    with open_zip(path, data) as archive:
        members = files_in(archive)
        if any(m.filename in ("[Content_Types].xml", "mimetype") for m in members):
            return data
        if len(members) != 1:
            raise DatasetError(f"{path}: holds {len(members)} files; unpack it and name one")
        with archive.open(members[0]) as member:
            return member.read(members[0].file_size)
