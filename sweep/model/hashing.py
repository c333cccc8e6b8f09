"""Hash plain data."""

import hashlib
import json


def short_hash(value: object) -> str:
    """Return a 16-digit hexadecimal hash of JSON-like data. It is the same in every process and release."""
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=8).hexdigest()
