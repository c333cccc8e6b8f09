"""Install a Python audit hook only while it is needed.

Python has no call that removes a hook, and even one that does nothing makes each audited call, such as `id()`, take
0.13 us longer, which nearly doubles the time of `copy.deepcopy`. So this module takes ours out of the interpreter's
private list, and leaves any other hook in place. A test checks this on each Python that `pyproject.toml` allows.
"""

import ctypes
import functools
import gc
import itertools
import sys
from collections.abc import Callable
from typing import Any

Listener = Callable[[str, tuple[Any, ...]], object]

_listener: Listener | None = None
_is_added = False


def set_listener(listener: Listener | None) -> Listener | None:
    """Send the audit events of all threads to `listener` (None stops this), and return the previous one."""
    global _listener, _is_added
    earlier, _listener = _listener, listener
    if listener and not _is_added:
        sys.addaudithook(_hook)
        _is_added = True
    elif not listener and _is_added and (address := _address_of_hooks()):
        hooks: Any = ctypes.py_object.from_address(address).value
        hooks.remove(_hook)
        _is_added = False
        if not hooks:  # an empty list would still have the events prepared
            ctypes.c_void_p.from_address(address).value = None
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(hooks))
    return earlier


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if listener := _listener:
        listener(event, arguments)


@functools.cache
def _address_of_hooks() -> int | None:
    """Return the address of the interpreter's `audit_hooks` field. If it is None, our hook stays, idle."""
    global _listener
    found: list[int] = []

    def find_hook_list(event: str, _: object) -> None:
        # The list is hidden from `gc`, but the iterator that is calling us is not.
        if event == "sweep.find_hooks":
            kind: type = type(iter([]))
            lists = gc.get_referents(*(each for each in gc.get_objects() if type(each) is kind))
            found.extend(id(items) for items in lists if any(item is _hook for item in items))

    _listener = find_hook_list
    sys.audit("sweep.find_hooks")
    _listener = None
    if not found:
        return None
    state = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t))(("PyInterpreterState_Get", ctypes.pythonapi))()
    index = next(index for index in itertools.count() if state[index] == found[0])
    return ctypes.addressof(state.contents) + index * ctypes.sizeof(ctypes.c_size_t)
