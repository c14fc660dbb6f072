"""Node ids that stay in their mapped file until they are asked for."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gnnreduce.datasets._files import DatasetError

_IDS_AT_ONCE = 1 << 16


class Names(Sequence[str]):
    """A read-only list of texts, where a `list` would take 60 bytes for each."""

    def __init__(self, texts: pa.Array, rows: np.ndarray | None = None) -> None:
        self._texts, self._rows = texts, rows

    @classmethod
    def of(cls, ids: Any) -> "Names":
        """From a sequence or an array of any values."""
        if isinstance(ids, Names):
            return ids
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        return cls(pa.array([str(name) for name in ids], pa.large_string()))

    def to_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        _, offsets, text = self._array().buffers()
        ends = np.frombuffer(offsets, np.int64, len(self) + 1)
        return ends, np.frombuffer(text or b"", np.uint8, ends[-1])

    def take(self, rows: np.ndarray) -> "Names":
        """The names at `rows`. They are looked up on first use, which most batches never see."""
        return Names(self._array(), rows.copy())

    def _array(self) -> pa.Array:
        if self._rows is not None:
            self._texts, self._rows = self._texts.take(self._rows), None
        return self._texts

    def __len__(self) -> int:
        return len(self._texts if self._rows is None else self._rows)

    def __getitem__(self, at: Any) -> Any:
        texts = self._array()
        return texts[at].to_pylist() if isinstance(at, slice) else texts[int(at)].as_py()

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), _IDS_AT_ONCE):
            yield from self[start : start + _IDS_AT_ONCE]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Names) and list(self) == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return Names, (self._array(),)

    def __repr__(self) -> str:
        return f"Names({len(self)})"


class MappedNames(Names):
    """Name `i` is the UTF-8 in `text[offsets[i] : offsets[i + 1]]`. Both are read at first use."""

    def __init__(self, offsets: np.ndarray, text: np.ndarray, file: Path) -> None:
        super().__init__(None)
        self._offsets, self._text, self._file = offsets, text, file

    def _array(self) -> pa.Array:
        if self._texts is None:
            buffers = [None, pa.py_buffer(self._offsets), pa.py_buffer(self._text)]
            try:
                texts = pa.Array.from_buffers(pa.large_string(), len(self), buffers)
                texts.validate(full=True)
            except (ValueError, IndexError) as error:
                raise DatasetError(f"{self._file}: damaged ({error})") from error
            self._texts = texts
        return self._texts

    def __len__(self) -> int:
        return len(self._offsets) - 1
