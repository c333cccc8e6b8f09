"""The keys under `baseline.`, `tune.` and `energy.` yield to a user's axes and variables of the same name.

Tasks and experiments could use those words before sweep did. These keys therefore have their defaults in the
code, so that a user's value never has to merge with them, and interpolations cannot see them.
"""

from collections.abc import Collection, Iterable

NAMESPACES = ("baseline", "tune", "energy")


def namespaced_keys(keys: Iterable[str], declared: Collection[str], referenced: Collection[str]) -> list[str]:
    """Select the `baseline.`, `tune.` and `energy.` keys that are sweep's options and not a user's variables.

    A key is a user's variable if an interpolation refers to it (it is in `referenced`), or if a config file
    declares it (it is in `declared`) in a mapping that has such a key.
    """
    mappings = {name.partition(".")[0] for name in referenced if "." in name}
    return [
        key
        for key in keys
        if key.startswith(tuple(f"{namespace}." for namespace in NAMESPACES))
        and key not in referenced
        and not (key in declared and key.partition(".")[0] in mappings)
    ]
