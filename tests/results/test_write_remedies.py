"""The error for a failed write suggests the remedy that fits its cause."""

import errno
import os
from pathlib import Path

import pytest

from sweep.errors import SweepError
from sweep.results.files import atomic_write
from sweep.results.folder import RunFolder

REMEDIES = {
    errno.ENOSPC: "free some space",
    errno.EDQUOT: "quota",
    errno.EROFS: "mount it for writing",
    errno.EACCES: "get permission",
    errno.EIO: "check that disk",
}


def write_file(folder):
    with atomic_write(folder / "report.html"):
        pass


@pytest.mark.parametrize("number", REMEDIES)
@pytest.mark.parametrize("write", [write_file, lambda folder: RunFolder(folder / "run", is_new=True)])
def test_the_remedy_fits_the_cause(tmp_path, monkeypatch, write, number):
    def refuse(*arguments, **options):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", refuse)
        patch.setattr(Path, "mkdir", refuse)
        with pytest.raises(SweepError) as raised:
            write(tmp_path)
    remedy = str(raised.value).rpartition(";")[2]
    assert [cause for cause, words in REMEDIES.items() if words in remedy][-1:] == [number]
    assert ("space" in remedy) == (number in (errno.ENOSPC, errno.EDQUOT))
