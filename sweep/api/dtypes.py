"""Element types by their C names. NumPy reads `uint` as 64 bits and `float` as double; C does not."""

from typing import Any

import numpy as np

from sweep.errors import suggest

DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(sized)
    for name, sized in {
        "half": "float16",
        "float": "float32",
        "double": "float64",
        "int8": "int8",
        "uint8": "uint8",
        "short": "int16",
        "ushort": "uint16",
        "int": "int32",
        "uint": "uint32",
        "long": "int64",
        "ulong": "uint64",
    }.items()
}
_SPELLINGS = {name: name for name in DTYPES} | {dtype.name: name for name, dtype in DTYPES.items()}


def dtype_name(value: object) -> str:
    """The one name that results hold for a word, an `np.dtype` or a scalar type."""
    word = np.dtype(value).name if isinstance(value, type | np.dtype) else str(value).strip()
    if word.casefold() not in _SPELLINGS:
        raise ValueError(f"unknown dtype '{word}'; {suggest(word, _SPELLINGS)}")
    return _SPELLINGS[word.casefold()]
