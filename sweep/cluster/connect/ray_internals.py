"""`ray.init` and `ray.shutdown` without their side effects on the driver."""

import gc
import logging
import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants, utils


def quiet_init(address: str, **options: Any) -> None:
    with (
        patch.object(utils, "set_sigterm_handler", lambda handler: None),  # ours saves the results first
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),  # it uploads the working folder
        _client_patience(address),
        warnings.catch_warnings(action="ignore"),
    ):
        ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False, **options)


def _client_patience(address: str) -> AbstractContextManager[object]:
    """Ray's client would wait 30 s in all for a port that is open but not its server's."""
    if not address.startswith("ray://"):
        return nullcontext()
    return patch("ray.util.client.worker.MAX_TIMEOUT_SEC", 6)


def quiet_shutdown() -> None:
    """Ray ends the process if another thread collects one of its objects meanwhile."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if was_collecting:
            gc.enable()
