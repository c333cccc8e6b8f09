"""A task that logs where it runs, waits until the test releases it, and detects a shared GPU."""

import json

from cluster.loopback import wait_until
from commands import write_task

TASK = """
    import ctypes, fcntl, json

    SIGNALS = pathlib.Path({signals!r})
    # Read through C, which sweep does not track. It differs for each driver, and would make stored rows stale.
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    NODE = getenv(b"SWEEP_TEST_PROCESS").decode()

    def claim_the_gpu(device):
        '''Lock the GPU until this process exits, so that another process that gets it too early notices.'''
        if device.kind == "cuda" and not hasattr(sys, "claim"):
            sys.claim = open(SIGNALS / device.xp.cuda.runtime.gpu().replace("/", " "), "w")
            try:
                fcntl.flock(sys.claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                (SIGNALS / "shared").touch()

    @sweep.task
    def controlled(device, i: int = 0, fault: str = "none", sleep_s: float = 0.0):
        claim_the_gpu(device)
        with open(SIGNALS / "starts", "a") as starts:
            where = {{"pid": os.getpid(), "node": NODE}}
            print(json.dumps({{"i": i, "fault": fault, **where}}), file=starts)
        while (SIGNALS / f"hold {{i}}").exists():
            time.sleep(0.02)
        time.sleep(sleep_s)
        if fault != "none":
            print("Python:", fault)
            ctypes.CDLL(None).printf(b"C: %s", fault.encode())
        if fault == "once" and not (SIGNALS / "failed once").exists():
            (SIGNALS / "failed once").touch()
            os._exit(1)
        if fault == "segfault":
            ctypes.string_at(0)
        if fault == "exit":
            os.system("sleep 600 & setsid sleep 600 &")  # these hold Ray's sockets open
            os._exit(3)
        if fault == "oom":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "hang":
            ctypes.PyDLL(None).sleep(600)  # in C, holding the interpreter's lock
        if fault == "poison":
            device.xp.cuda.runtime.is_context_broken = True
        shell = {{"nice": os.nice(0), "omp": os.environ.get("OMP_NUM_THREADS", "unset")}}
        return sweep.Case(run=lambda: None, metrics=where | shell)
"""


class ControlledTask:
    """Writes the controlled task to a folder, and communicates with its points through files."""

    def __init__(self, folder):
        self.folder = folder / "mon projet é"
        self.signals = folder / "signals"
        self.signals.mkdir()
        self.file = write_task(self.folder / "controlled_task.py", TASK.format(signals=str(self.signals)))
        self.run = self.folder / "run"

    def hold(self, *points):
        """Make the points with these values of `i` wait in their set-up until they are released."""
        for i in points:
            (self.signals / f"hold {i}").touch()

    def release(self, *points):
        for i in points:
            (self.signals / f"hold {i}").unlink()

    @property
    def starts(self):
        """The log of attempts so far, each with its axes, process ID and node."""
        path = self.signals / "starts"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def wait_for_starts(self, count, driver):
        wait_until(lambda: len(self.starts) >= count, f"{count} points have started", driver)
        return self.starts

    @property
    def shared_a_gpu(self):
        return (self.signals / "shared").exists()
