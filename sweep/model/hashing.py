"""Short names for data."""

import hashlib
import json


def short_hash(value: object) -> str:
    """Name JSON-like data, the same in every process and release."""
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=8).hexdigest()
