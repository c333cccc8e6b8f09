"""Prepare CUDA source for the compiler: define the task's macros, and hide them from system headers."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from sweep.api.dtypes import dtype_name
from sweep.device.compiler.build_cache import cached_build
from sweep.device.compiler.headers import INCLUDE_LINE, Headers, included_files, read_source
from sweep.model.hashing import short_hash

__all__ = ["included_files", "prepare_source", "read_source"]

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
_LIBRARY_MACRO = re.compile(r"_|NDEBUG$|(CUDA|CCCL|CUB|THRUST|LIBCUDACXX|CUTLASS|CUTE)_")


def prepare_source(
    source: str | Path, defines: Mapping[str, object], options: Sequence[str]
) -> tuple[str, tuple[str, ...]]:
    """Return the text and options to compile. They change whenever the binary could, so they can key a cache."""
    if isinstance(source, str) and source.endswith(".cu") and "\n" not in source:
        raise TypeError(f"a str is CUDA text; for a file, pass Path(__file__).parent / {source!r}")
    options = options.split() if isinstance(options, str) else list(map(str, options))
    text, name = (read_source(source), source.name) if isinstance(source, Path) else (source, "source")
    source_folders = [source.parent.absolute()] if isinstance(source, Path) else []
    macros = {macro: _macro_value(value) for macro, value in defines.items()}
    headers = Headers(text, source_folders, options, macros.values())
    lines = [f"#include <{h}>" for c_type, h in _TYPE_HEADERS.items() if c_type in " ".join(macros.values())]
    lines += [f"#define {macro} {value}" for macro, value in macros.items()]
    if headers.targets or headers.texts:
        copies = _HeaderCopies(text, headers, macros)
        lines += [f"#define SWEEP_VALUE_OF_{macro} {macros[macro]}" for macro in copies.hidden]
        text, options = copies.source, [*copies.write(), *options]
    if headers.needs_originals:
        options += [f"-I{folder}" for folder in source_folders]
    contents = hashlib.sha256("\0".join(headers.texts.values()).encode()).hexdigest()
    return "\n".join([*lines, f"// headers {contents}", _with_line_directive(text, name)]), tuple(options)


class _HeaderCopies:
    """Copies of the task's own headers, rewritten to include each system header through a wrapper.

    The wrapper undefines the task's macros around the include, as NVRTC has no `#pragma push_macro`.
    """

    def __init__(self, text: str, headers: Headers, macros: Iterable[str]) -> None:
        self._headers = headers
        own = {path: headers.texts[path] for path in headers.own}
        # The wrapper could not restore a macro that the source gives another value.
        undefined = re.findall(r"#[ \t]*undef\s+(\w+)", "\n".join([text, *own.values()]))
        self.hidden = [
            macro
            for macro in macros
            if macro.isidentifier() and macro not in undefined and not _LIBRARY_MACRO.match(macro)
        ]
        self._root = os.path.commonpath([*(path.parent for path in own), *headers.folders] or [Path("/")])
        self._files: dict[str, str] = {}
        self.source = self._redirect_includes(text, None)
        for path, content in own.items():
            self._files[self._copy_path(path)] = _with_line_directive(
                self._redirect_includes(content, path), path.name
            )

    def write(self) -> list[str]:
        """Write the copies to the build cache, and return the `-I` options that find them."""
        if not self._files:
            return []

        def fill(folder: Path) -> None:
            for relative, content in self._files.items():
                (folder / relative).parent.mkdir(parents=True, exist_ok=True)
                (folder / relative).write_text(content, encoding="utf-8")

        folder = cached_build("headers", self._files, fill)
        return [f"-I{folder / relative}" for relative in ("", *map(self._copy_path, self._headers.folders))]

    def _copy_path(self, path: Path) -> str:
        """Return the relative path of a header's copy."""
        return str("sweep_own" / path.relative_to(self._root))

    def _redirect_includes(self, text: str, includer: Path | None) -> str:
        """Rewrite each `#include` in `text` to name the header's copy or its wrapper."""

        def redirect(line: re.Match[str]) -> str:
            target = self._headers.targets.get((includer, line["name"]))
            if target in self._headers.own:
                return f'#include "{self._copy_path(target)}"'
            return self._add_wrapper(f'"{target}"' if target else line["name"]) if self.hidden else line[0]

        return INCLUDE_LINE.sub(redirect, text)

    def _add_wrapper(self, header: str) -> str:
        """Add a wrapper that hides the task's macros from a system header, and return its `#include` line."""
        relative = f"sweep_system/{short_hash(header)}.h"
        hide = [f"#undef {macro}" for macro in self.hidden]
        restore = [f"#define {macro} SWEEP_VALUE_OF_{macro}" for macro in self.hidden]
        self._files[relative] = "\n".join(
            [*hide, _with_line_directive(f"#include {header}", "include"), *hide, *restore, ""]
        )
        return f'#include "{relative}"'


def _with_line_directive(text: str, name: str) -> str:
    """Prefix a `#line` directive, so that errors name the original file and line."""
    return f"#line 1 {json.dumps(name, ensure_ascii=False)}\n{text}"


def _macro_value(value: object) -> str:
    """Format a Python value as a macro's text. A dtype becomes its C type."""
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return _C_TYPES.get(dtype_name(value), dtype_name(value))
    return str(int(value) if isinstance(value, bool) else value)
