"""The driver's end of the line to the relay."""

from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

POLL_S = 0.1
SILENCE_LIMIT_S = 45.0  # after 60 s without its head, Ray ends the relay's process


class RayProxyError(Exception):
    """The relay failed, died or fell silent, and serves no more."""


class ProxyConnection:
    """Calls the methods of `RayProxy` by name. They run in the order of the calls."""

    def __init__(self, pipe: Connection, scratch: str | None = None) -> None:
        self.scratch = scratch  # an embedded cluster's folder; None on any other cluster
        self._pipe = pipe

    def send(self, method: str, *arguments: object) -> None:
        """Call without waiting. A failure shows at the next `ask`."""
        self._send(method, arguments, wants_reply=False)

    def call(self, method: str, *arguments: object, limit_s: float = SILENCE_LIMIT_S) -> Any:
        self._send(method, arguments, wants_reply=True)
        # Counting polls rather than time, so that a suspended driver does not blame the cluster.
        if not any(self._pipe.poll(POLL_S) for _ in range(round(limit_s / POLL_S))):
            raise RayProxyError(f"no answer within {limit_s:.0f} s")
        try:
            reply = self._pipe.recv()
        except (EOFError, OSError):
            raise RayProxyError("Ray ended the process that was connected to it") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _send(self, method: str, arguments: tuple[object, ...], wants_reply: bool) -> None:
        with suppress(OSError):  # why the relay left is still there to be read
            self._pipe.send((method, arguments, wants_reply))
