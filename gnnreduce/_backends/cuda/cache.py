"""Keeps compiled kernels on disk. A cache that is missing, read-only or damaged only costs time."""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

# A file is this, the SHA-256 of its key and image, and the image.
_MAGIC = b"gnnreduce kernel, format 1\n"


def cache_folder() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root, "gnnreduce", "cuda")


def cached(inputs: Iterable[bytes], build: Callable[[], bytes]) -> bytes:
    """What `build` gave for these `inputs`, which must be all that it depends on."""
    key = hashlib.sha256(_MAGIC + b"".join(b"%d:%b" % (len(part), part) for part in inputs))
    path = cache_folder() / f"{key.hexdigest()}.kernel"

    def head(image: bytes) -> bytes:
        return _MAGIC + hashlib.sha256(key.digest() + image).digest()

    with suppress(OSError):
        stored = path.read_bytes()
        image = stored[len(_MAGIC) + key.digest_size :]
        if stored == head(image) + image:
            return image
    image = build()
    # Written beside its place and renamed, so that no process sees part of a file.
    draft = path.with_suffix(f".{uuid.uuid4().hex}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(head(image) + image)
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
    return image
