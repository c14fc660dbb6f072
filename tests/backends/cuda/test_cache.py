"""A cache of compiled kernels that is shared, damaged or unwritable still gives the right image."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gnnreduce._backends.cuda.cache import cached

IMAGE = bytes(range(256)) * 4096


def unexpected():
    raise AssertionError("it was compiled again")


def test_inputs_are_not_confused_by_where_they_are_split():
    assert cached([b"ab", b"c"], lambda: b"one") == b"one"
    assert cached([b"a", b"bc"], lambda: b"two") == b"two"
    assert cached([b"ab", b"c"], unexpected) == b"one"


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: b"",
        lambda stored: stored[:-1],
        lambda stored: stored[:5000] + b"\xff" + stored[5001:],
        lambda stored: stored.replace(b"format 1", b"format 2"),
    ],
    ids=["empty", "cut short", "one byte", "another format"],
)
def test_a_damaged_file_is_replaced(kernel_cache, damage):
    cached([b"key"], lambda: IMAGE)
    (path,) = kernel_cache.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cached([b"key"], lambda: b"again") == b"again"
    assert cached([b"key"], unexpected) == b"again"


def test_another_kernels_file_is_not_taken(kernel_cache):
    cached([b"a"], lambda: b"a"), cached([b"b"], lambda: b"b")
    first, second = kernel_cache.iterdir()
    second.write_bytes(first.read_bytes())
    assert [cached([key], lambda key=key: key) for key in (b"a", b"b")] == [b"a", b"b"]


def test_a_folder_that_cannot_be_made(kernel_cache):
    kernel_cache.parent.parent.write_text("a file is in the way")
    assert cached([b"key"], lambda: IMAGE) == IMAGE


def test_a_read_only_cache_is_still_read(kernel_cache, monkeypatch):
    cached([b"old"], lambda: IMAGE)

    def refuse(*arguments):  # Permissions would not stop root.
        raise PermissionError

    monkeypatch.setattr(Path, "replace", refuse)
    assert cached([b"old"], unexpected) == IMAGE
    assert cached([b"new"], lambda: b"new") == b"new"
    assert len(list(kernel_cache.iterdir())) == 1


def test_writers_that_start_together(kernel_cache):
    everyone = threading.Barrier(8, timeout=60)

    def build():
        everyone.wait()
        return IMAGE

    def start(_):
        return cached([b"key"], build), cached([b"key"], unexpected)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(start, range(8))) == {(IMAGE, IMAGE)}
    assert len(list(kernel_cache.iterdir())) == 1
