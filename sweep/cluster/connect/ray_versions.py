"""The versions of Ray that sweep works with. `scripts/test-versions` tries them."""

from sweep.errors import UsageError

OLDEST, NEWEST = "2.49", "2.61"  # as in pyproject.toml
EMBEDDABLE = "2.61"  # its safeguards rest on Ray's private names, which must be read again for each version


def _major_minor(version: str) -> list[int]:
    return [int(number) for number in version.split(".")[:2]]


def is_supported(version: str) -> bool:
    return _major_minor(OLDEST) <= _major_minor(version) <= _major_minor(NEWEST)


def require_embeddable(version: str) -> None:
    """Raise UsageError unless the embedded cluster's safeguards are known to work with this Ray version."""
    if _major_minor(version) != _major_minor(EMBEDDABLE):
        raise UsageError(
            f"the embedded cluster is known to stay on this machine only with Ray {EMBEDDABLE}, and this is "
            f'{version}; use cluster.address=inline, name a cluster, or pip install "ray=={EMBEDDABLE}.*"'
        )
