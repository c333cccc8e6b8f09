"""Saves the time that Hydra takes to compose the same built-in config for one run after another."""

import copy
from unittest import mock

from sweep.config.application import Application

compositions = {}


def cached_compositions():
    """Return a context in which the real Hydra composes each choice of built-in config groups only once.

    Values do not pass through Hydra, so few compositions differ. A user's config files are always read again.
    """
    compose = Application.compose

    def cached(application):
        overrides = application._sorted_overrides[0]
        if application.config_dirs or any("hydra" in line for line in overrides):
            return compose(application)
        key = (application.flags.config_name, *overrides)
        if key not in compositions:
            compositions[key] = compose(application)
        return copy.deepcopy(compositions[key])

    return mock.patch.object(Application, "compose", cached)
