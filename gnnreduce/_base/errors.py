"""The errors for bad arguments.

torch_scatter raises RuntimeError for most mistakes, so each error here is one too.
"""


class BadIndexError(IndexError, RuntimeError):
    """An id, a pointer or a dim is out of range."""


class BadValueError(ValueError, RuntimeError):
    """An argument has the wrong shape, device, order or value."""


class BadTypeError(TypeError, RuntimeError):
    """An argument has the wrong type or dtype."""


class TooLargeError(BadValueError, MemoryError):
    """The result would not fit in memory."""
