"""A script that stops the Ray proxy and its embedded cluster when the driver ends, even by SIGKILL.

    watchdog.py NAME=VALUE FOLDER

When stdin gives a line or closes, it kills every process that inherited that variable and removes the folder.
"""

# ruff: noqa: TID251 (no task runs in this process)
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

GIVE_UP_AFTER_S = 10.0


def marked_processes(mark: bytes) -> list[int]:
    """Return the IDs of the processes whose environment contains `mark`, a NAME=VALUE entry."""
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if mark in environment.read_bytes().split(b"\0"):
                found.append(int(environment.parent.name))
    return found


def main() -> None:
    mark, folder = sys.argv[1:]
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a batch system sends it to every process of a job
    sys.stdin.readline()
    deadline = time.monotonic() + GIVE_UP_AFTER_S
    empty_scans = 0
    # A process shows no environment while it is being started, so one empty scan proves nothing.
    while empty_scans < 2 and time.monotonic() < deadline:
        processes = marked_processes(mark.encode())
        empty_scans = 0 if processes else empty_scans + 1
        for process in processes:
            with suppress(OSError):
                os.kill(process, signal.SIGKILL)
        time.sleep(0.02)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
