"""These caches remove the fixed costs of a run, which add up when one process does hundreds of runs."""

import copy
from unittest import mock

import jinja2

from sweep.config.application import Application

compositions = {}
_templates = {}


def cached_compositions():
    """Return a context in which the real Hydra composes each choice of built-in config groups only once.

    Values do not pass through Hydra, so few compositions differ. A user's config files are always read again.
    """
    compose = Application.compose

    def cached(application):
        overrides = application._split_overrides[0]
        if application.config_dirs or any("hydra" in line for line in overrides):
            return compose(application)
        key = (application.flags.config_name, *overrides)
        if key not in compositions:
            compositions[key] = compose(application)
        return copy.deepcopy(compositions[key])

    return mock.patch.object(Application, "compose", cached)


def cached_templates():
    """Return a context in which Jinja compiles each of the page's templates only once."""
    compile_template = jinja2.Environment.compile

    def cached(environment, *arguments, **options):
        key = (environment.autoescape, *arguments, *options.items())
        if key not in _templates:
            _templates[key] = compile_template(environment, *arguments, **options)
        return _templates[key]

    return mock.patch.object(jinja2.Environment, "compile", cached)
