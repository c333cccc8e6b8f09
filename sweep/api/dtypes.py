"""Element types go by their C names. NumPy reads `uint` as 64 bits and `float` as double; C does not."""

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
# NumPy lacks these. The values are their names in ml_dtypes, PyTorch and JAX.
ML_DTYPES = {"bfloat16": "bfloat16", "float8_e4m3": "float8_e4m3fn", "float8_e5m2": "float8_e5m2"}
_SPELLINGS = (
    {name: name for name in (*DTYPES, *ML_DTYPES)}
    | {dtype.name: name for name, dtype in DTYPES.items()}
    | {ml_name: name for name, ml_name in ML_DTYPES.items()}
)


def dtype_name(value: object) -> str:
    """Return the canonical name, as results store it, of a dtype given as text, `np.dtype` or a scalar type."""
    word = np.dtype(value).name if isinstance(value, type | np.dtype) else str(value).strip()
    if word == "float8_e4m3" and not isinstance(value, str):
        raise ValueError(
            "ml_dtypes.float8_e4m3 has infinities, which CUDA's lacks; use ml_dtypes.float8_e4m3fn"
        )
    if word.casefold() not in _SPELLINGS:
        raise ValueError(f"unknown dtype '{word}'; {suggest(word, _SPELLINGS)}")
    return _SPELLINGS[word.casefold()]


def dtype_from_name(name: str) -> np.dtype[Any]:
    """Return the NumPy dtype for a canonical name. ml_dtypes is imported only for its own types."""
    if name in DTYPES:
        return DTYPES[name]
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, ML_DTYPES[name]))
    return dtype
