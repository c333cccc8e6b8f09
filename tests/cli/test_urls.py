"""A URL is refused wherever a path is expected, and creates nothing."""

from pathlib import Path

import pytest

import sweep
from sweep.cli.main import main

URL = "s3://bucket/night"


@pytest.mark.parametrize(
    "arguments",
    [
        ["task=reduction", f"out={URL}"],
        ["task=reduction", "out=GS://bucket"],
        [f"task={URL}.py"],
        ["--config-dir", URL],
        [
            "tune",
            "task=reduction",
            "tune.over=threads",
            "threads=64,128",
            "cluster.address=inline",
            f"tune.start_from={URL}",
        ],
        ["report", URL],
        ["report", "run", "--out", URL],
        ["compare", "run", URL],
        ["export", "run", f"{URL}.csv"],
    ],
    ids=" ".join,
)
def test_the_command_refuses_a_url(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 2
    assert "is a URL" in capsys.readouterr().err
    assert not [path for path in tmp_path.rglob("*") if ":" in path.name]


@pytest.mark.parametrize("function", [sweep.load, sweep.best_setting])
@pytest.mark.parametrize("path", [URL, Path(URL)])
def test_a_function_refuses_a_url(function, path):
    with pytest.raises(ValueError, match="is a URL"):
        function(path)
