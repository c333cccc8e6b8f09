import select
import subprocess
import sys
import uuid
from pathlib import Path

from commands import environment

# Closing the descriptors is what a dying process does before its work has left the GPU.
HOLDER = """
import os, sys
from sweep.worker.gpu_lock import lock_gpu
print("asking", flush=True)
is_awaited = (held := lock_gpu(sys.argv[1])).__enter__()
print("holding", is_awaited(), flush=True)
sys.stdin.readline()
print(is_awaited(), flush=True)
os.closerange(3, 100)
sys.stdin.readline()
"""


def test_a_gpu_is_locked_again_only_after_its_previous_holder_exits():
    gpu = f"GPU-{uuid.uuid4()}"
    command = [sys.executable, "-c", HOLDER, gpu]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0, "env": environment()}
    with subprocess.Popen(command, **pipes) as first:
        assert first.stdout.readline() + first.stdout.readline() == b"asking\nholding False\n"
        with subprocess.Popen(command, **pipes) as second:
            try:
                assert second.stdout.readline() == b"asking\n"
                assert not select.select([second.stdout], [], [], 0.3)[0]
                first.stdin.write(b"\n")
                assert first.stdout.readline() == b"True\n"
                assert not select.select([second.stdout], [], [], 0.3)[0]
            finally:
                first.kill()
                Path(f"/tmp/sweep-{gpu}.lock").unlink()
            assert second.stdout.readline() == b"holding False\n"
