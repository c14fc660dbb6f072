"""Training, validation and test sets. A split holds 0, 1 or 2 for these, and -1 for none."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.labels import LABEL_NAMES
from gnnreduce.datasets._tables.numbers import looks_numeric
from gnnreduce.datasets._tables.table import Table, plain_name

MASKS = ("train_mask", "val_mask", "test_mask")
_PART_NAMES = ("training", "validation", "test")
_WORDS = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
    **dict.fromkeys(("none", "unlabeled", "unlabelled", "unused", "predict"), -1),
}


def _shuffled_by_class(y: np.ndarray, seed: int) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(np.flatnonzero(y >= 0))
    return order[np.argsort(y[order], kind="stable")]


def stratified_split(
    y: np.ndarray, seed: int, shares: Sequence[float] = (0.6, 0.2, 0.2)
) -> np.ndarray:
    """Deals the labelled items of each class into parts; part 0 gets at least one of each.

    >>> np.bincount(stratified_split(np.arange(20) % 2, seed=0)).tolist()
    [12, 4, 4]
    """
    split = np.full(len(y), -1)
    order = _shuffled_by_class(y, seed)
    # What rounding withholds from a part in one class, it is owed in the next.
    owed = np.zeros(len(shares))
    for members in np.split(order, np.flatnonzero(np.diff(y[order])) + 1):
        exact = np.multiply(shares, len(members))
        sizes = np.floor(exact + 1e-9).astype(int)
        sizes[0] = max(sizes[0], min(1, len(members)))
        owed += exact - sizes
        for part in np.argsort(-owed, kind="stable")[: len(members) - sizes.sum()]:
            sizes[part] += 1
            owed[part] -= 1
        split[members] = np.repeat(np.arange(len(shares)), sizes)
    return split


def fold_splits(y: np.ndarray, folds: int, seed: int) -> list[np.ndarray]:
    """Stratified folds. Each is the test set of one split, and the next its validation set."""
    fold = np.full(len(y), -1)
    order = _shuffled_by_class(y, seed)
    fold[order] = np.arange(len(order)) % folds
    return [
        np.select([fold < 0, fold == k, fold == (k + 1) % folds], [-1, 2, 1], 0)
        for k in range(folds)
    ]


def choose_split(name: str, splits: np.ndarray | None, request: Request) -> np.ndarray | None:
    """The one that was asked for, of the splits that a file holds as arrays."""
    if splits is None:
        if request.split:
            raise DatasetError(
                f"{name}: has no published splits and no node columns for --split; add them with "
                "--nodes"
            )
        return None
    splits = np.atleast_2d(splits)
    count, last = len(splits), len(splits) - 1
    if request.split not in (None, *map(str, range(count))):
        raise DatasetError(
            f"{name}: has {counted(count, 'published split')}, so --split must be "
            f"{f'from 0 to {last}' if last else 0}, got {request.split}"
        )
    if last and request.split is None:
        request.notes.append(
            f"the file has {count} splits; the first is used (see --split 0 to {last})"
        )
    return splits[int(request.split or 0)]


def complete_split(split: np.ndarray | None, y: np.ndarray, request: Request) -> np.ndarray:
    """The given split without unlabelled items and with all three parts, or a random one."""
    if split is None:
        return stratified_split(y, request.seed)
    if unlabelled := int(((split >= 0) & (y < 0)).sum()):
        request.notes.append(
            f"{counted(unlabelled, 'node')} in the split without a label: predicted, not scored"
        )
    if not (split == 0).any() and (rest := (split < 0) & (y >= 0)).any():
        split = np.where(rest, 0, split)
        request.notes.append("the split names no training nodes, so the other labelled nodes serve")
    split = np.where(y >= 0, split, -1)
    for part in (2, 1):
        if (split == 0).any() and not (split == part).any():
            held_out = stratified_split(np.where(split == 0, y, -1), request.seed, (0.8, 0.2))
            split[held_out == 1] = part
            request.notes.append(
                f"the split has no labelled {_PART_NAMES[part]} nodes, so a fifth of the "
                "training nodes serve"
            )
    return split


def read_split(
    table: Table, free: list[int], request: Request
) -> tuple[np.ndarray | None, list[int]]:
    """The split that the table gives, if any, and the columns that hold it."""
    if request.split:
        index = table.require(request.split, "--split")
        return _from_words(table, index, request), [index]
    labels = table.named(LABEL_NAMES)
    for index in (i for i in free if i not in labels):
        cells = table.cells(index, request.missing)
        named = plain_name(table.names[index]) == "split"
        if not named and len(cells) and looks_numeric(cells[0].as_py() or ""):
            continue
        sample = pc.unique(cells).drop_null()[:20].to_pylist()
        parts = [_WORDS.get(word.lower()) for word in sample]
        if (0 in parts and (named or None not in parts)) or (named and {1, 2} & set(parts)):
            if not named:
                request.notes.append(
                    f"took column {table.names[index]!r} as the split (see --split and --ignore)"
                )
            return _from_words(table, index, request), [index]
        if sample and (named or {0, 1, 2} <= set(parts)):
            others = [word for word in sample if word.lower() not in _WORDS] or sample
            request.notes.append(
                f"column {table.names[index]!r} holds {quoted(others)}, not train, val and test; "
                "it is left out and the split is random"
            )
            return None, [index]
    masks = [table.named([plain_name(mask)]) for mask in MASKS]
    if not masks[0]:
        return None, []
    split = np.full(len(table), -1)
    for part, indices in enumerate(masks):
        for index in indices:
            chosen = _read_mask(table, index, request)
            if (twice := chosen & (split >= 0)).any():
                raise table.error(int(twice.argmax()), "the node is in two of the masks")
            split[chosen] = part
    return split, [index for indices in masks for index in indices]


def _read_mask(table: Table, index: int, request: Request) -> np.ndarray:
    cells = table.cells(index, request.missing).fill_null("0")
    yes, no = (
        pc.match_substring_regex(cells, f"^(?i:{words})$").to_numpy(zero_copy_only=False)
        for words in ("t|true|y|yes|x|1([.,]0*)?", "f|false|n|no|0([.,]0*)?")
    )
    if not (yes | no).all():
        row = int((yes | no).argmin())
        raise table.error(
            row, f"{quoted([cells[row]])} in column {table.names[index]!r} is not true or false"
        )
    return yes


def _from_words(table: Table, index: int, request: Request) -> np.ndarray:
    encoded = table.cells(index, request.missing).fill_null("none").dictionary_encode()
    words, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    for code, word in enumerate(words):
        if word.lower() not in _WORDS:
            raise table.error(
                int((codes == code).argmax()),
                f"{quoted([word])} in the split column {table.names[index]!r} is not train, val, "
                "test or empty",
            )
    return np.array([_WORDS[word.lower()] for word in words])[codes]
