"""Turn a function from a notebook or a script into a task, on the driver."""

import inspect
import os
import re
import sys
from pathlib import Path

from sweep.api.task import Task, TaskFunction
from sweep.api.task import task as make_task
from sweep.errors import UsageError, one_line
from sweep.model.hashing import short_hash
from sweep.taskfile.loading import pickling
from sweep.taskfile.loading.bundle import PickledFunction, make_bundle, source_hash
from sweep.taskfile.loading.function_hash import FunctionHash
from sweep.taskfile.loading.lookup import FoundTask
from sweep.taskfile.loading.module_state import module_state
from sweep.taskfile.tracking.libraries import find_module_path, is_in_library


def task_from_function(function: TaskFunction) -> FoundTask:
    """Hash, pickle and bundle a function as it is now, with its files. It need not have `@sweep.task`."""
    if not isinstance(function, Task) and not inspect.isfunction(function):
        raise UsageError(
            f"task= takes a function, not {function!r}; name a file among the overrides, as 'task=FILE'"
        )
    task = function if isinstance(function, Task) else make_task(function)
    defining_module = sys.modules.get(task.function.__module__)
    script = inspect.unwrap(task.function).__globals__.get("__file__")
    entry = Path(os.path.abspath(script if script and os.path.isfile(script) else "notebook.py"))
    with pickling.pickle_by_value(defining_module):
        function_hash = FunctionHash(task, task.function.__module__)
        if state := module_state(function_hash.modules, task.function.__module__):
            function_hash = FunctionHash((task, state), task.function.__module__)
        sent = PickledFunction(task=task, pickle_error=None, references="")
        try:
            sent["task"] = pickling.dump(task, state, function_hash.code_files)
        except Exception as error:
            sent["pickle_error"] = f"{type(error).__name__}: {one_line(error)}"
    modules = [name for name in function_hash.modules if all(map(str.isidentifier, str(name).split(".")))]
    roots = list(dict.fromkeys([entry.parent, Path.cwd(), *_added_folders(modules)]))
    sent["references"] = _as_source(
        modules, [_relative_to_roots(text, roots) for text in function_hash.texts if text != script]
    )
    bundle = make_bundle(entry, task.name, [], roots, sent)
    return FoundTask(task, bundle, short_hash([function_hash.hash, source_hash(bundle)]))


def _added_folders(modules: list[str]) -> list[Path]:
    """Find the folders of helper modules that this program has put on `sys.path`, which workers lack."""
    inherited = [
        Path(os.path.abspath(folder)) for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep)
    ]
    top_level_names = dict.fromkeys(
        name.partition(".")[0] for name in modules if not name.startswith(("sweep", "__main__"))
    )
    paths = [
        path for top in top_level_names if (path := find_module_path(top, [])) and not is_in_library(path)
    ]
    return [path.parent for path in paths if str(path.parent) in sys.path and path.parent not in inherited]


def _relative_to_roots(text: str, roots: list[Path]) -> str:
    """Make a path relative to an import root if possible, since a global often holds it as an absolute path."""
    return next(
        (str(Path(text).relative_to(root)) for root in roots if Path(text).is_relative_to(root)), text
    )


def _as_source(modules: list[str], texts: list[str]) -> str:
    """Return Python source that names these modules and strings, for `discover_files` to scan."""
    named = [f"_.with_suffix({text!a})" if re.fullmatch(r"\.\w+", text) else ascii(text) for text in texts]
    return "\n".join([*(f"import {name}" for name in modules), *named])
