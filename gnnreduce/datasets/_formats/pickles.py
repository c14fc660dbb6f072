"""Reads the arrays in Planetoid's pickles without running anything that they name.

Each admitted name stands for an inert record of its arguments. NumPy and SciPy see those only
after they are checked, so a pickle can neither call code nor ask for memory.
"""

import io
import pickle
import pickletools
import re
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from gnnreduce.datasets._files import DatasetError, read_bytes

_ADMITTED = re.compile(
    r"numpy\.(dtype|ndarray|_?core\.multiarray\._reconstruct|_?core\.numeric\._frombuffer)"
    r"|scipy\.sparse\._?csr\.csr_(matrix|array)"
    r"|collections\.defaultdict|(__builtin__|builtins)\.list|_codecs\.encode"
)


class _Record(dict):  # A dict, so that it can receive the items of a defaultdict.
    kind = ""
    arguments: tuple = ()
    state: Any = None

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if not _ADMITTED.fullmatch(f"{module}.{name}"):
            raise pickle.UnpicklingError(f"it names {module}.{name}, which is not an array type")
        return type(name, (_Record,), {"kind": name})


def load_pickle(path: Path) -> Any:
    """A numeric array, a CSR matrix or a dict of lists."""
    data = read_bytes(path)
    try:
        # The scan finds false lengths and memo slots, for which the unpickler would allocate.
        for opcode, argument, _ in pickletools.genops(data):
            sized = opcode.name.endswith("PUT") or opcode.name == "FRAME"
            if sized and isinstance(argument, int) and argument > len(data):
                raise pickle.UnpicklingError(f"it claims a size of {argument:,}")
        return _build(_Unpickler(io.BytesIO(data), encoding="latin1").load(), len(data))
    except Exception as error:  # Unpickling documents no closed set of errors.
        raise DatasetError(f"{path}: not a Planetoid file, or truncated: {error}") from error


def _build(value: Any, file_size: int) -> Any:
    kind = getattr(value, "kind", None)
    if kind in ("csr_matrix", "csr_array"):
        parts = tuple(_array(value.state[key]) for key in ("data", "indices", "indptr"))
        matrix = sp.csr_array(parts, shape=value.state.get("_shape") or value.state["shape"])
        matrix.check_format(full_check=True)
        return matrix
    if kind == "defaultdict" or type(value) is dict:
        # One list that every key refers to would grow quadratically when it is flattened.
        if any(type(v) is not list for v in value.values()) or (
            sum(map(len, value.values())) > file_size
        ):
            raise ValueError("it is not a dict of neighbour lists")
        return dict(value)
    return _array(value)


def _array(record: Any) -> np.ndarray:
    kind = getattr(record, "kind", type(record).__name__)
    if kind == "_reconstruct":
        _, shape, dtype, fortran, content = record.state
    elif kind == "_frombuffer":
        content, dtype, shape, order = record.arguments
        fortran = order == "F"
    else:
        raise ValueError(f"it holds a {kind}, not an array")
    if not re.fullmatch("[biuf][1248]", dtype.arguments[0]):
        raise ValueError("it holds an array that is not numeric")
    if isinstance(content, _Record):
        content = content.arguments[0]
    if isinstance(content, str):
        content = content.encode("latin1")
    values = np.frombuffer(content, np.dtype(dtype.arguments[0]).newbyteorder(dtype.state[1]))
    return values.astype(dtype.arguments[0]).reshape(shape, order="F" if fortran else "C")
