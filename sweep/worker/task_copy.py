"""A task on a worker, always from the source that the rows' `source_hash` names."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from sweep.api.task import Task
from sweep.model.columns import Row
from sweep.taskfile.bundle import Bundle, is_intact_here, mirrored, unpack
from sweep.taskfile.importer import TaskModule

_FILE_SYSTEM = Path("/")


class TaskCopy:
    """On the driver's machine the files are used where they lie, so that all their neighbours are there
    too. Elsewhere, or once they are edited during a run, the copies that were sent along are used."""

    def __init__(self, bundle: Bundle, scratch: Path, beside_driver: bool) -> None:
        self._bundle = bundle
        self._scratch = scratch
        self._import(in_place=beside_driver and is_intact_here(bundle))

    @contextlib.contextmanager
    def active(self) -> Iterator[Task]:
        if self._root == _FILE_SYSTEM and not is_intact_here(self._bundle):
            self._import(in_place=False)
        with contextlib.chdir(self._cwd), self._module.active():
            task = self._module.names[self._bundle["attribute"]]
            assert isinstance(task, Task)
            yield task

    def provenance(self) -> Row:
        """Our columns that say what the points since the last call used. Call it outside `active()`."""
        return {"libraries": None, "used": None}

    def with_original_paths(self, text: str) -> str:
        return text if self._root == _FILE_SYSTEM else text.replace(str(self._root), "")

    def _import(self, in_place: bool) -> None:
        self._root = _FILE_SYSTEM if in_place else unpack(self._bundle, self._scratch)
        self._cwd = mirrored(self._root, self._bundle["cwd"])
        import_roots = [mirrored(self._root, root) for root in self._bundle["import_roots"]]
        with contextlib.chdir(self._cwd):
            self._module = TaskModule(mirrored(self._root, self._bundle["entry"]), import_roots)
