"""The audit hook is fully removed. This runs in a subprocess, since other hooks cannot be removed."""

import subprocess
import sys

from sweep.taskfile.tracking import audit_hook

PROGRAM = """
import ctypes, runpy, sys
module = runpy.run_path(sys.argv[1])
ours, others = [], []

def listen_to(event):
    module["set_listener"](lambda event, _: ours.append(event))
    sys.audit(event)
    module["set_listener"](None)
    sys.audit("test.after")

for _ in range(1000):
    listen_to("test.alone")
    assert ctypes.c_void_p.from_address(module["_address_of_hooks"]()).value is None
sys.addaudithook(other := lambda event, _: others.append(event))
listen_to("test.shared")
assert ctypes.py_object.from_address(module["_address_of_hooks"]()).value == [other]
assert [event for event in ours if event.startswith("test.")] == ["test.alone"] * 1000 + ["test.shared"]
assert [event for event in others if event.startswith("test.")] == ["test.shared", "test.after"]
"""


def test_the_hook_is_removed_and_another_stays():
    subprocess.run([sys.executable, "-X", "dev", "-c", PROGRAM, audit_hook.__file__], check=True)
