"""CUDA source as the compiler gets it, and the files that it includes."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from sweep.api.dtypes import dtype_name

_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
_C_TYPES = {
    "half": "__half",
    "bfloat16": "__nv_bfloat16",
    "float8_e4m3": "__nv_fp8_e4m3",
    "float8_e5m2": "__nv_fp8_e5m2",
    "int8": "signed char",
    "uint8": "unsigned char",
    "ushort": "unsigned short",
    "uint": "unsigned int",
    "long": "long long",
    "ulong": "unsigned long long",
}
_TYPE_HEADERS = {"__half": "cuda_fp16.h", "__nv_bfloat16": "cuda_bf16.h", "__nv_fp8": "cuda_fp8.h"}


def read_source(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def included_files(text: str, folders: Iterable[Path]) -> list[Path]:
    """The files in `folders` that `text` includes, directly or through each other."""
    found: dict[Path, None] = {}
    search = list(folders)
    pending = [(text, search)]
    while pending:
        text, places = pending.pop()
        for name in _INCLUDE.findall(text):
            path = next((place / name for place in places if (place / name).is_file()), None)
            if path and (path := Path(os.path.abspath(path))) not in found:
                found[path] = None
                pending.append((read_source(path), [path.parent, *search]))
    return list(found)


def prepare(
    source: str | Path, defines: Mapping[str, object], options: Sequence[str]
) -> tuple[str, tuple[str, ...]]:
    """The text and options to compile. Together they differ whenever the result could."""
    options = options.split() if isinstance(options, str) else options
    if isinstance(source, Path):
        options = (*options, f"-I{source.parent.absolute()}")
        source = read_source(source)
    macros = {name: _macro(value) for name, value in defines.items()}
    lines = [f"#include <{h}>" for c_type, h in _TYPE_HEADERS.items() if c_type in " ".join(macros.values())]
    lines += [f"#define {name} {value}" for name, value in macros.items()]
    # CuPy's disk cache does not look into headers, and would serve a stale kernel after one is edited.
    folders = [
        Path(re.sub(r"^(-I|--include-path=)", "", o)) for o in options if o.startswith(("-I", "--inc"))
    ]
    headers = b"".join(path.read_bytes() for path in included_files(source, folders))
    lines += [f"// headers {hashlib.sha256(headers).hexdigest()}", "#line 1", source]
    return "\n".join(lines), tuple(options)


def _macro(value: object) -> str:
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return _C_TYPES.get(dtype_name(value), dtype_name(value))
    return str(int(value) if isinstance(value, bool) else value)
