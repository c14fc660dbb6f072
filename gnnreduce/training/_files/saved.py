"""Reads a file of tensors and plain values, without running any code that it names."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from gnnreduce.datasets._files import DatasetError, open_zip
from gnnreduce.training._settings import TrainingError


def read_saved(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Takes any version up to this one."""
    if path.suffix.lower() in (".csv", ".tsv", ".txt") and not zipfile.is_zipfile(path):
        raise TrainingError(f"not a readable {kind}: {path} is text; gnnreduce did not write it")
    try:
        with open_zip(path) as archive:
            damaged = archive.testzip()  # torch does not verify the checksums.
    except DatasetError as error:
        raise TrainingError(f"not a readable {kind}: {error}") from error
    if damaged:
        raise TrainingError(f"{path}: damaged {kind} (wrong checksum of {damaged})")
    try:
        with path.open("rb") as file:
            content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # Unpickling documents no closed set of errors.
        raise TrainingError(
            f"{path}: not a gnnreduce {kind}; it holds more than tensors and plain values"
        ) from error
    if not isinstance(content, dict) or content.get("format") != f"gnnreduce {kind}":
        raise TrainingError(f"{path}: not a gnnreduce {kind}")
    if content.get("version") not in range(1, version + 1):
        raise TrainingError(
            f"{path}: the {kind} has version {content.get('version')!r}, and this gnnreduce "
            f"reads up to version {version}; upgrade gnnreduce"
        )
    return content
