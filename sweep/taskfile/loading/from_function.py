"""From a function in a notebook or a script to a task, on the driver."""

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
    """Capture a function as it is now, with or without `@sweep.task`, and the files that it mentions."""
    if not isinstance(function, Task) and not inspect.isfunction(function):
        raise UsageError(
            f"task= takes a function, not {function!r}; name a file among the overrides, as 'task=FILE'"
        )
    task = function if isinstance(function, Task) else make_task(function)
    home = sys.modules.get(task.function.__module__)
    script = inspect.unwrap(task.function).__globals__.get("__file__")
    entry = Path(os.path.abspath(script if script and os.path.isfile(script) else "notebook.py"))
    with pickling.pickle_by_value(home):
        definition = FunctionHash(task, task.function.__module__)
        if state := module_state(definition.modules, task.function.__module__):
            definition = FunctionHash((task, state), task.function.__module__)
        try:
            sent = PickledFunction(
                task=pickling.dump(task, state, definition.code_files), pickle_error=None, references=""
            )
        except Exception as error:
            sent = PickledFunction(
                task=task, pickle_error=f"{type(error).__name__}: {one_line(error)}", references=""
            )
    modules = [name for name in definition.modules if all(map(str.isidentifier, str(name).split(".")))]
    roots = list(dict.fromkeys([entry.parent, Path.cwd(), *_added_folders(modules)]))
    sent["references"] = _as_source(
        modules, [_from_roots(text, roots) for text in definition.texts if text != script]
    )
    bundle = make_bundle(entry, task.name, [], roots, sent)
    return FoundTask(task, bundle, short_hash([definition.hash, source_hash(bundle)]))


def _added_folders(modules: list[str]) -> list[Path]:
    """Find the folders of helper modules that this program has put on `sys.path`, which workers lack."""
    inherited = [
        Path(os.path.abspath(folder)) for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep)
    ]
    tops = dict.fromkeys(
        name.partition(".")[0] for name in modules if not name.startswith(("sweep", "__main__"))
    )
    places = [place for top in tops if (place := find_module_path(top, [])) and not is_in_library(place)]
    return [
        place.parent for place in places if str(place.parent) in sys.path and place.parent not in inherited
    ]


def _from_roots(text: str, roots: list[Path]) -> str:
    """Make a path relative where it can be, since a global has usually been joined to its folder already."""
    return next(
        (str(Path(text).relative_to(root)) for root in roots if Path(text).is_relative_to(root)), text
    )


def _as_source(modules: list[str], texts: list[str]) -> str:
    """Write what the function mentions as Python, from which files are found as they are for a task's file."""
    named = [f"_.with_suffix({text!a})" if re.fullmatch(r"\.\w+", text) else ascii(text) for text in texts]
    return "\n".join([*(f"import {name}" for name in modules), *named])
