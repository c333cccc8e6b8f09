"""Create and lock a run's folder."""

import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import filelock

from sweep.errors import UsageError, explain_write
from sweep.results.files import UNFINISHED_FILES, atomic_write, make_unique_folder
from sweep.results.merge import PARTS_FOLDER, REPORT_FILE, RESULTS_FILE
from sweep.results.ownership import CONFIG_HEADING, remove_if_ours, require_replaceable
from sweep.results.plan_file import PLAN_FILE

_LOCK, _RAY_IGNORE, _CONFIG, _COMMAND = ".lock", ".rayignore", "config.yaml", "command.txt"
_FILES = (RESULTS_FILE, REPORT_FILE, PLAN_FILE, _CONFIG, _COMMAND)


def new_folder(parent: Path) -> Path:
    """Create a run folder under `parent`, named after the current time."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        return make_unique_folder(parent, datetime.now().strftime("%Y-%m-%d_%H-%M-%S"), "_")
    except OSError as error:
        raise _unwritable(parent, error) from error


def _unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError(f"cannot write the run to {path}: {explain_write(error, 'give another out=')}")


class RunFolder:
    """A run's folder, locked so that only one driver writes to it."""

    def __init__(self, path: Path, is_new: bool) -> None:
        """Make the folder if need be, and lock it. `is_new` says that it did not exist before this command."""
        self.path = path
        self.parts = path / PARTS_FOLDER
        self._is_new = is_new
        try:
            self._refuse_to_overwrite()
            was_empty = not path.is_dir() or not any(path.iterdir())
            self.parts.mkdir(parents=True, exist_ok=True)
            self._lock = filelock.FileLock(path / _LOCK, blocking=False)
            self._lock.acquire()
            for unfinished in (*path.glob(UNFINISHED_FILES), *self.parts.glob(UNFINISHED_FILES)):
                unfinished.unlink()
            # `ray job submit --working-dir .` then skips the results, but still uploads the user's files.
            self._ignored = "".join(f"{name}\n" for name in (["*"] if was_empty else [PARTS_FOLDER, *_FILES]))
            with suppress(FileExistsError), (path / _RAY_IGNORE).open("x") as file:
                file.write(self._ignored)
        except filelock.Timeout:
            raise UsageError(
                f"another sweep is writing to {path}; wait for it, or give another out="
            ) from None
        except OSError as error:
            raise _unwritable(path, error) from error

    def _refuse_to_overwrite(self) -> None:
        """Raise an error if writing the run here would overwrite a file of the user's."""
        for name in () if self.parts.is_dir() else _FILES:
            if (self.path / name).exists():
                raise UsageError(
                    f"{self.path} has no {PARTS_FOLDER}/, so it is no run, and its {name} would be lost; "
                    "give another out="
                )
        require_replaceable(*(self.path / name for name in (*_FILES, _LOCK)))  # locking empties that file

    def describe(self, config_yaml: str, commands: Sequence[str]) -> None:
        """Write `config.yaml` and `command.txt` for people to read. Lines that a user added to the latter stay."""
        command_file = self.path / _COMMAND
        earlier = os.fsdecode(command_file.read_bytes()).splitlines() if command_file.exists() else []
        ours = "\n".join(commands).splitlines()
        lines = [*ours, *(line for line in earlier if line not in ours)]
        for name, text in ((_CONFIG, CONFIG_HEADING + config_yaml), (_COMMAND, "\n".join(lines) + "\n")):
            with atomic_write(self.path / name) as file:
                file.write(os.fsencode(text))

    def close(self) -> None:
        """Unlock the folder. If it is new and has no rows, also remove it, except for the user's own files."""
        try:
            if self._is_new:
                with suppress(OSError):
                    self._remove()
        finally:
            self._lock.release()

    def _remove(self) -> None:
        self.parts.rmdir()  # this fails if there are rows, so that nothing else is removed
        for name in (PLAN_FILE, _CONFIG, _COMMAND, _LOCK):
            remove_if_ours(self.path / name)
        if (self.path / _RAY_IGNORE).read_bytes() == self._ignored.encode():
            (self.path / _RAY_IGNORE).unlink()
        self.path.rmdir()
