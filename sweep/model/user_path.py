"""Reading a path that a user has typed."""

import os
import re
from pathlib import Path

from sweep.errors import UsageError

_URL = re.compile(r"\s*[a-z][a-z\d+.-]+:/", re.IGNORECASE)  # with one slash, since `Path` drops the other


def user_path(path: str | os.PathLike[str]) -> Path:
    """Return the path with `~` expanded. Refuse a URL, which would otherwise name a folder such as `s3:`."""
    if _URL.match(text := os.fspath(path)):
        raise UsageError(
            f"{text} is a URL, and sweep reads and writes only files; "
            "give a folder on a local or mounted disk, and copy to or from the URL yourself"
        )
    return Path(os.path.expanduser(text))  # Path.expanduser raises for an unknown user
