import pytest

from repositories import TASK, commit


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """Return a repository with one commit, of `bench/b.py` and of a `lib` that costs 100. It is the working folder."""
    folder = tmp_path / "my répo"
    commit(folder, {"bench/b.py": TASK, "lib/__init__.py": "COST = 100"}, "Add the benchmark")
    monkeypatch.chdir(folder)
    return folder
