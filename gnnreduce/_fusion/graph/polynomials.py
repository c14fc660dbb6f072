"""Sparse polynomials in the same variables, whose gradients are such polynomials too."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import numpy as np


class Polynomial:
    """Term t adds `coefficients[t]`, times its `variables[t]`, to the result `rows[t]`.

    Variable 0 is the number 1, which gives all terms one degree. The others come in groups of the
    sizes in `inputs`, and the results in groups of the sizes in `outputs`. Like terms are merged.
    """

    def __init__(
        self,
        inputs: Sequence[int],
        outputs: Sequence[int],
        rows: np.ndarray,
        coefficients: np.ndarray,
        variables: np.ndarray,
    ) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        keys = np.column_stack([np.sort(variables), rows]).astype(np.int32)
        order = np.lexsort(keys.T)
        keys = keys[order]
        firsts = np.flatnonzero(np.diff(keys, axis=0, prepend=-1).any(1))
        self.coefficients = np.add.reduceat(coefficients[order], firsts)
        self.rows = keys[firsts, -1].astype(np.int64)
        self.variables = np.ascontiguousarray(keys[firsts, :-1])
        self.starts = self.rows.searchsorted(np.arange(sum(outputs) + 1)).astype(np.int64)
        self._gradients: dict[tuple[tuple[bool, ...], ...], Polynomial] = {}

    def gradient(self, wanted: tuple[bool, ...], given: tuple[bool, ...]) -> Polynomial:
        """Gives the `wanted` inputs' gradients, from the inputs and the `given` gradients."""
        if (wanted, given) not in self._gradients:
            is_wanted = np.repeat((False, *wanted), (1, *self.inputs))
            is_given = np.repeat(given, self.outputs)
            terms, places = np.nonzero(is_wanted[self.variables] & is_given[self.rows, None])
            variables = self.variables[terms]
            at = np.arange(len(terms)), places
            rows = is_wanted.cumsum()[variables[at]] - 1
            variables[at] = sum(self.inputs) + is_given.cumsum()[self.rows[terms]]
            self._gradients[wanted, given] = Polynomial(
                (*self.inputs, *compress(self.outputs, given)),
                tuple(compress(self.inputs, wanted)),
                *(rows, self.coefficients[terms], variables),
            )
        return self._gradients[wanted, given]
