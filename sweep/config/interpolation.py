"""This module resolves the `${...}` interpolations between the keys of one grid."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import InterpolationToMissingValueError, OmegaConfBaseException

from sweep.config.values import KeyValues, bounded_list, reject_deep_nesting
from sweep.errors import UsageError, one_line

_REFERENCE = re.compile(r"\$\{\s*(?:oc\.select:)?\.*([\w.]+)")
_WORD = re.compile(r"[\w-]+")


def is_interpolation(value: object) -> bool:
    return isinstance(value, str) and "${" in value


def has_interpolation(values: Sequence[Any]) -> bool:
    return not isinstance(values, range) and any(map(is_interpolation, values))


def references(text: str) -> list[str]:
    """List the dotted keys that the interpolations in a text refer to."""
    return _REFERENCE.findall(text.replace("[", "."))


def referenced_keys(keys: KeyValues) -> set[str]:
    """Find the top-level keys that interpolations refer to."""
    return {name.partition(".")[0] for text in _interpolated_values(keys) for name in references(text)}


def _interpolated_values(keys: KeyValues) -> Iterator[str]:
    """Yield every value that contains an interpolation."""
    for key, values in keys.items():
        for text in filter(is_interpolation, () if isinstance(values, range) else values):
            reject_deep_nesting(key, text)
            yield text


class Interpolations:
    """A resolver for the `${...}` references between a grid's keys.

    The `hidden` keys cannot be referenced. A `varying` key has a value only within a point. A reference to any
    other key with several values gives the whole list.
    """

    def __init__(self, keys: KeyValues, varying: Sequence[str], hidden: Collection[str]) -> None:
        self._hidden = hidden
        self._keys = keys
        self._varying = varying
        self._config: DictConfig | None = None

    def resolve_static(self, key: str) -> Sequence[Any]:
        """Return a key's values, resolving only the interpolations that do not depend on the point."""
        values = self._keys[key]
        if not has_interpolation(values):
            return values
        resolved = []
        for value in values:
            result = self._resolve(key, value) if is_interpolation(value) else MISSING
            resolved += [value] if result is MISSING else result if isinstance(result, list) else [result]
        return resolved

    def resolve_point(self, point: Mapping[str, Any]) -> dict[str, Any]:
        """Return a point's values with all their interpolations resolved."""
        config = self._get_config()
        for key in self._varying:
            OmegaConf.update(config, key, point.get(key, MISSING))
        resolved = {key: self._resolve(key, value) for key, value in point.items() if is_interpolation(value)}
        for key, value in resolved.items():
            if value is MISSING:
                raise UsageError(
                    f"{key}={point[key]} refers to a key that is no axis of its task; give a value"
                )
        return {**point, **resolved}

    def _get_config(self) -> DictConfig:
        """Return the OmegaConf config that references are looked up in, building it on first use."""
        if self._config is None:
            self._config = OmegaConf.create()
            # Only the referenced keys are added, because the others may be long lists.
            referenced = set(_WORD.findall(" ".join(_interpolated_values(self._keys))))
            for key, values in self._keys.items():
                if key.partition(".")[0] in referenced and key not in self._hidden:
                    is_single = len(values) == 1
                    value = (
                        MISSING if key in self._varying else values[0] if is_single else bounded_list(values)
                    )
                    OmegaConf.update(self._config, key, value)
        return self._config

    def _resolve(self, key: str, text: str) -> Any:
        """Resolve one interpolated value. Return MISSING if it refers to a key that has no value yet."""
        try:
            config = self._get_config()
            config["_probe"] = text.replace("${hydra:runtime.cwd}", os.getcwd())
            value = config["_probe"]
            return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        except InterpolationToMissingValueError:
            return MISSING
        except OmegaConfBaseException as error:
            cause = one_line(str(error).partition("\n")[0])
            cause = "of Hydra's own keys only runtime.cwd has a value here" if "${hydra:" in text else cause
            raise UsageError(f"{key}={text} does not resolve: {cause}; refer to a key that exists") from error
