"""A script that outlives the driver just long enough to end its relay and embedded cluster, even after SIGKILL.

    watchdog.py NAME=VALUE FOLDER

At a line of input, or its end, it kills every process that inherited that variable and removes the folder.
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
    quiet_looks = 0
    # A process shows no environment while it is being started, so one empty look proves nothing.
    while quiet_looks < 2 and time.monotonic() < deadline:
        processes = marked_processes(mark.encode())
        quiet_looks = 0 if processes else quiet_looks + 1
        for process in processes:
            with suppress(OSError):
                os.kill(process, signal.SIGKILL)
        time.sleep(0.02)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
