"""A run's folder, and which points in it count as done."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from types import SimpleNamespace

import pytest

import sweep
from commands import write_task
from sweep.cli.dry_run import print_dry_run
from sweep.config.application import Application
from sweep.config.plan import make_plan
from sweep.engine.invocation import Invocation
from sweep.errors import UsageError
from sweep.results import folder as folder_module
from sweep.results.folder import RunFolder, new_folder
from sweep.results.parts import PartWriter

TASK = """
    @sweep.task
    def mine(device, i: int = 0):
        return sweep.Case(run=device.kernel(pathlib.Path("mine.cu"), "mine"))
"""


def test_runs_in_the_same_second_get_different_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_module, "datetime", SimpleNamespace(now=lambda: datetime(2030, 1, 2)))
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(new_folder, [tmp_path / "results"] * 8))) == 8


def test_a_folder_has_one_driver_at_a_time(tmp_path):
    with (
        closing(RunFolder(tmp_path, is_new=False)),
        pytest.raises(UsageError, match="another sweep is writing"),
    ):
        RunFolder(tmp_path, is_new=True)
    RunFolder(tmp_path, is_new=False).close()


@pytest.mark.parametrize("name", ["results.arrow", "plan.arrow", "report.html", "config.yaml", "command.txt"])
def test_a_users_file_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match="would be lost"):
        RunFolder(tmp_path, is_new=False)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_a_run_among_the_users_files_hides_only_its_own_from_ray(tmp_path):
    (tmp_path / "task.py").touch()
    RunFolder(tmp_path, is_new=False).close()
    ignored = (tmp_path / ".rayignore").read_text().split()
    assert "parts" in ignored
    assert "*" not in ignored
    (tmp_path / ".rayignore").write_text("mine")
    RunFolder(tmp_path, is_new=False).close()
    assert (tmp_path / ".rayignore").read_text() == "mine"


def invocation(*overrides):
    settings = {
        "task": "mine.py",
        "i": "0,1,2,3,4,5",
        "out": "run",
        "device": "cpu",
        "cluster.address": "local",
    }
    settings |= dict(override.split("=") for override in overrides)
    application = Application(["-m", *(f"{key}={value}" for key, value in settings.items())])
    return Invocation(application, make_plan(application))


@pytest.fixture
def earlier_run(tmp_path, monkeypatch):
    """Points 0 and 1 are done, and 2 to 5 have failed."""
    monkeypatch.chdir(tmp_path)
    write_task(tmp_path / "mine.py", TASK)
    (tmp_path / "mine.cu").write_text("// one")
    (tmp_path / "run" / "parts").mkdir(parents=True)
    first = invocation()
    statuses = ("ok", "skipped", "wrong", "error", "crashed", "timeout")
    with closing(PartWriter(tmp_path / "run" / "parts", {"i": "int"})) as parts:
        for point, status in zip(first.plan.points, statuses, strict=True):
            parts.add(
                first.base_row(point, 0, None)
                | {"status": status, "median_s": 1.0 if status == "ok" else None}
            )
    return tmp_path


@pytest.mark.parametrize(
    ("change", "counts"),
    [
        ("seed=42", "2 done, 4 to run"),
        ("i=1,0,6", "2 done, 1 to run"),
        ("repeats=2", "2 done, 10 to run"),
        ("timeout=5", "2 done, 4 to run"),
        ("seed=1", "0 done, 6 to run"),
        ("verify=off", "0 done, 6 to run"),
        ("timer=cold", "0 done, 6 to run"),
        ("stop=count", "0 done, 6 to run"),
        ("stop.max_time=9", "0 done, 6 to run"),
        ("device=cuda", "0 done, 6 to run"),
    ],
)
def test_only_missing_failed_or_reconfigured_points_run_again(earlier_run, capsys, change, counts):
    print_dry_run(invocation(change))
    assert capsys.readouterr().out.endswith(f": {counts}\n")


@pytest.mark.parametrize("name", ["mine.py", "mine.cu"])
def test_a_changed_source_is_to_run_again(earlier_run, capsys, name):
    (earlier_run / name).write_text((earlier_run / name).read_text() + "\n")
    print_dry_run(invocation())
    assert capsys.readouterr().out.endswith(": 0 done, 6 to run\n")


def test_a_finished_grid_is_merged_without_a_cluster(earlier_run):
    table = sweep.run(["task=mine.py", "i=1,0", "out=run", "device=cpu", "cluster.address=127.0.0.1:1"])
    assert table["i"].to_pylist()[:2] == [1, 0]
    assert (earlier_run / "run" / "results.arrow").exists()
