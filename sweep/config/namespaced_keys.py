"""The keys under `baseline.`, `tune.` and `energy.`, which give way to a user's axes and variables.

Tasks and experiments could use those words before sweep did. So these keys have their defaults in the code,
where no value of the user's has to merge with them, and interpolations do not see them.
"""

from collections.abc import Collection, Iterable

NAMESPACES = ("baseline", "tune", "energy")


def namespaced_keys(keys: Iterable[str], declared: Collection[str], referenced: Collection[str]) -> list[str]:
    """Pick out those that are sweep's. `declared` are the keys that a file gives.

    A key is the user's variable if it is `referenced` by an interpolation, or if a file declares it in a
    mapping that has such a key.
    """
    mappings = {name.partition(".")[0] for name in referenced if "." in name}
    return [
        key
        for key in keys
        if key.startswith(tuple(f"{namespace}." for namespace in NAMESPACES))
        and key not in referenced
        and not (key in declared and key.partition(".")[0] in mappings)
    ]
