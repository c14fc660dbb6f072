"""Datasets known by name: where their files are, and how they get there."""

import http.client
import os
import shutil
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from torch_geometric.data import download_url

from gnnreduce.datasets._files import DatasetError, open_zip, user_cache
from gnnreduce.datasets._formats import planetoid, tu
from gnnreduce.datasets._scratch import scratch_folder

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Named:
    layout: Literal["planetoid", "tu", "npz"]
    # The name inside the file names, and the PyG class that knows the address.
    stem: str
    provider: str

    @property
    def files(self) -> list[str]:
        if self.layout == "planetoid":
            return [f"ind.{self.stem}.{part}" for part in planetoid.PARTS]
        if self.layout == "tu":
            return [f"{self.stem}_{part}.txt" for part in (*tu.REQUIRED, "graph_labels")]
        return [f"{self.stem}.npz"]

    @property
    def urls(self) -> list[str]:
        import torch_geometric.datasets

        base = getattr(torch_geometric.datasets, self.provider).url.rstrip("/")
        files = [f"{self.stem}.zip"] if self.layout == "tu" else self.files
        return [f"{base}/{file}" for file in files]


_TU_NAMES = "MUTAG PROTEINS ENZYMES NCI1 NCI109 DD PTC_MR COLLAB IMDB-BINARY IMDB-MULTI"
NAMED = {
    **{name: Named("planetoid", name, "Planetoid") for name in ("cora", "citeseer", "pubmed")},
    **{name.lower(): Named("tu", name, "TUDataset") for name in _TU_NAMES.split()},
    "amazon-computers": Named("npz", "amazon_electronics_computers", "Amazon"),
    "amazon-photo": Named("npz", "amazon_electronics_photo", "Amazon"),
    "coauthor-cs": Named("npz", "ms_academic_cs", "Coauthor"),
    "coauthor-physics": Named("npz", "ms_academic_phy", "Coauthor"),
}


def cache_folder() -> Path:
    if chosen := os.environ.get("GNNREDUCE_DATA"):
        return Path(chosen).expanduser()
    return user_cache() / "datasets"


def find(name: str, root: Path | None) -> Path | None:
    """The folder with the dataset's files: under `root` as we or PyG lay it out, or cached."""
    places = []
    if root is not None:
        if not root.is_dir():
            raise DatasetError(f"--root {root}: no such folder")
        children = sorted(child for child in root.iterdir() if child.is_dir())
        places = [root, *children, *(child / "raw" for child in children)]
        places += [child / NAMED[name].stem for child in children]
    for place in [*places, cache_folder() / name]:
        if any((place / file).is_file() for file in NAMED[name].files):
            return place
    return None


def fetch(name: str, check: Callable[[Path], object]) -> Path:
    """Downloads a dataset, and caches it only once `check` has read it."""
    dataset, destination = NAMED[name], cache_folder() / name
    timeout = socket.getdefaulttimeout()
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(destination.parent) as scratch:
            folder = scratch / name
            # PyG's downloader has no timeout of its own.
            socket.setdefaulttimeout(_TIMEOUT_SECONDS)
            for url in dataset.urls:
                download_url(url, str(folder), log=False)
            if dataset.layout == "tu":
                _unpack(folder, dataset.stem)
            check(folder)
            try:
                folder.rename(destination)
            except OSError:
                if find(name, None) is None:  # Otherwise another process was first.
                    raise
    except (OSError, http.client.HTTPException, DatasetError) as error:
        cause = str(error).rpartition(f"{os.sep}{name}{os.sep}")[2]
        # Without its optional files a TU collection would load, but have no features.
        files = ", ".join(dataset.files) + f" and every other {dataset.stem}_*.txt" * (
            dataset.layout == "tu"
        )
        raise DatasetError(
            f"could not download {name} ({cause}); put {files} from "
            f"{dataset.urls[0] if dataset.layout == 'tu' else dataset.urls[0].rpartition('/')[0]}"
            f" into {destination}, or name their folder with --root"
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)
    return destination


def _unpack(folder: Path, stem: str) -> None:
    wanted = {f"{stem}_{part}.txt" for part in tu.REQUIRED + tu.OPTIONAL}
    with open_zip(folder / f"{stem}.zip") as archive:
        for member in archive.namelist():
            if (file := member.rpartition("/")[2]) in wanted:
                with archive.open(member) as packed, (folder / file).open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
    (folder / f"{stem}.zip").unlink()
