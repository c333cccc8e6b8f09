"""The driver's end of the pipe to the Ray proxy."""

import select
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

POLL_S = 0.1
SILENCE_LIMIT_S = 45.0  # after 60 s without its head, Ray ends the proxy process


class RayProxyError(Exception):
    """The Ray proxy failed, died or stopped responding, and can no longer be used."""


class ProxyConnection:
    """Calls the methods of `RayProxy` by name. They run in the order of the calls."""

    def __init__(self, pipe: Connection, scratch: str | None = None, is_private: bool = False) -> None:
        self.is_private = is_private  # sweep started the cluster, so it has no autoscaler and no other users
        self.scratch = scratch  # an embedded cluster's folder; None on any other cluster
        self._pipe = pipe
        self._poller = select.poll()  # the pipe's own `poll` builds a selector on every call
        self._poller.register(pipe, select.POLLIN)

    def send(self, method: str, *arguments: object) -> None:
        """Call a proxy method without waiting. A failure is raised by the next `call`."""
        self._send(method, arguments, wants_reply=False)

    def call(self, method: str, *arguments: object, limit_s: float = SILENCE_LIMIT_S) -> Any:
        """Call a proxy method and return its result, waiting for up to `limit_s`."""
        self._send(method, arguments, wants_reply=True)
        # Polls are counted instead of time, so that suspending the driver does not cause a timeout.
        if not any(self._poller.poll(1000 * POLL_S) for _ in range(round(limit_s / POLL_S))):
            raise RayProxyError(f"no answer within {limit_s:.0f} s")
        try:
            reply = self._pipe.recv()
        except (EOFError, OSError):
            raise RayProxyError("Ray ended the process that was connected to it") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _send(self, method: str, arguments: tuple[object, ...], wants_reply: bool) -> None:
        with suppress(OSError):  # the next `call` reads the error that ended the proxy
            self._pipe.send((method, arguments, wants_reply))
