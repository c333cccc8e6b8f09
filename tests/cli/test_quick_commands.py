import subprocess
import sys

import pytest
import yaml

from commands import ROOT, environment, write_task
from sweep.cli.main import main
from sweep.config.settings import NAMESPACED_READERS, READERS


def output(capsys, *arguments):
    assert main(arguments) == 0
    return capsys.readouterr().out


def test_help_shows_the_keys_and_the_groups(capsys, root_logger):
    text = output(capsys, "--help")
    assert all(word in text for word in ("xteam_quick", "compare BASE NEW", "timeout: 120"))
    assert all(word in text for word in ("tune OVERRIDES", "baseline.AXIS", *NAMESPACED_READERS))


def test_cfg_shows_sweeps_as_lists(capsys):
    arguments = (
        "-m",
        "dtype=double,uint",
        "teams=4",
        "threads=${teams}",
        "stop=count",
        "--cfg",
        "job",
        "--resolve",
    )
    config = yaml.safe_load(output(capsys, *arguments))
    assert (config["dtype"], config["threads"], config["stop"]["samples"]) == (["double", "uint"], 4, 10)


def test_tasks_lists_axes_defaults_and_experiments(capsys):
    text = output(capsys, "tasks")
    assert all(
        word in text
        for word in ("roundtrip", "teams=208", "n=177777777", "tuned, plain, cupy", "libc_latency")
    )


def test_tasks_shows_what_a_task_declares(capsys, tmp_path):
    body = """
        @sweep.task(tune={"threads": range(32, 65, 32), "tile": [(8, 8), "4x4"]}, where="threads > tile[0]")
        def t(device, tile: tuple[int, int] = (8, 8), threads=32): pass
    """
    lines = output(capsys, "tasks", str(write_task(tmp_path / "t.py", body))).splitlines()
    assert lines[1].split(None, 1) == ["tile=8x8", "a shape like 64x64"]
    assert lines[3:6] == [
        "  tune tile=8x8,4x4",
        "  tune threads=range(32,65,32)",
        "  where threads > tile[0]",
    ]


def test_a_dry_run_prints_the_points_and_writes_nothing(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    *points, summary = output(capsys, "-m", "teams=1,2", "repeats=2", "dry_run=true", "out=run").splitlines()
    assert ["teams=2" in line for line in points] == [False, False, True, True]
    assert summary.startswith("4 points")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [["--help"], ["tasks"], ["dry_run=true"], ["team=1"]])
def test_quick_commands_import_no_slow_library(arguments, tmp_path):
    program = f"import sys, sweep.cli.main as m; m.main({arguments}); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment(), capture_output=True, text=True
    )
    loaded = set(done.stdout.splitlines()[-1].split())
    assert "hydra" in loaded
    assert not loaded & {"ray", "cupy", "pyarrow", "plotly", "scipy"}


def test_every_key_is_documented():
    docs = "".join(path.read_text() for path in (ROOT / "docs").rglob("*.md"))
    assert [key for key in READERS if f"`{key.removeprefix('stop.')}`" not in docs] == []
