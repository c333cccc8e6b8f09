import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from report.synthetic import row, write_run
from sweep.cli.result_commands import main
from sweep.errors import SweepError, UsageError
from sweep.results.files import read_results
from sweep.results.merge import load_runs


def sweep(command, *arguments):
    return main(command, list(map(str, arguments)))


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run(Path("base é"), [row(1e-4, n=1), row(1e-4, n=2)])
    write_run(Path("slow"), [row(1.1e-4, n=1), row(1e-4, n=2), row(n=3)])
    write_run(Path("other"), [row(task="other", n="auto", chunk=1.5, gpu_name="GPU B")])


def test_one_run_is_reported_in_its_folder_with_its_command(capsys):
    assert sweep("report", "base é") == 0
    assert len(read_results(Path("base é/results.arrow"))) == 2
    assert "python -m sweep -m n=1,2" in Path("base é/report.html").read_text("utf-8")
    assert "2 points: 2 ok" in capsys.readouterr().out


def test_runs_merge_in_any_order_into_new_folders():
    sweep("report", "base é", "other")
    sweep("report", "other", "base é")
    first, second = (read_results(path) for path in Path("results").glob("*/results.arrow"))
    for merged in (first, second):
        found = {(line["run"], line["n"], line["chunk"]) for line in merged.to_pylist()}
        assert found == {("base é", "1", None), ("base é", "2", None), ("other", "auto", 1.5)}


def test_a_merge_replaces_an_earlier_merge_and_never_a_run():
    sweep("report", "base é", "--out", "deep/merged")
    sweep("report", "base é", "--out", "deep/merged", "other")
    sweep("report", "deep/merged")
    sweep("report", "deep/merged", "slow", "--out", "deep/merged")
    assert len(read_results(Path("deep/merged/results.arrow"))) == 6
    sweep("report", "slow")
    Path("copy").mkdir()
    shutil.copy("slow/results.arrow", "copy")
    for out in ("slow", "copy", "slow/parts", "other"):
        with pytest.raises(UsageError, match="results of its own"):
            sweep("report", "slow", "base é", "--out", out)
    assert len(read_results(Path("slow/results.arrow"))) == len(read_results(Path("copy/results.arrow"))) == 3


def test_a_file_is_reported_in_a_new_folder():
    sweep("report", "slow")
    sweep("report", "slow/results.arrow")
    assert len(list(Path("results").glob("*/report.html"))) == 1


def test_a_merge_survives_a_damaged_part(caplog):
    shutil.copy("other/parts/000000001.arrow", "slow/parts/000000002.arrow")
    sweep("report", "slow")
    Path("slow/parts/000000001.arrow").write_bytes(b"damaged")
    sweep("report", "slow")
    assert len(read_results(Path("slow/results.arrow"))) == 4
    assert "lacks 3 rows" in caplog.text
    Path("slow/results.arrow").unlink()
    assert len(load_runs(["slow"])) == 4


def test_compare_exits_1_only_past_the_threshold(capsys):
    assert sweep("compare", "base é", "slow") == 1
    out = capsys.readouterr().out
    assert "1 slower, 1 same. 1 only in NEW." in out
    assert "demo n=3" in out
    assert sweep("compare", "slow", "base é") == 0
    assert sweep("compare", "base é", "slow", "--threshold", "15%") == 0
    assert sweep("compare", "base é", "slow", "--threshold", "0.08") == 1


def test_markdown_keeps_text_as_text_and_carries_the_warnings(capsys):
    labels = ["a|b <i> @team _x_", "snake_case"]
    write_run(Path("a"), [row(label=label) for label in labels])
    write_run(Path("b"), [row(2e-4, label=label, gpu_name="GPU B") for label in labels])
    assert sweep("compare", "a", "b", "--markdown") == 1
    out = capsys.readouterr().out
    assert r"| a\|b \<i\> \@team \_x\_ | 100.0 us | 200.0 us | 2.000 |" in out
    assert "| snake_case |" in out
    assert "> Warning: the GPUs differ" in out


def test_best_and_export_write_where_they_are_told():
    assert sweep("best", "slow", "--over", "N,", "--json", "new dir/best.JSON") == 0
    assert json.loads(Path("new dir/best.JSON").read_text())["winners"][0]["best"] == {"n": 2}
    assert sweep("export", "slow", "né w/rows.CSV") == 0
    assert len(Path("né w/rows.CSV").read_text().splitlines()) == 4


def test_best_fails_when_nothing_can_win():
    write_run(Path("failed"), [row(n=1, status="wrong")])
    with pytest.raises(SweepError, match="no point with those axes is ok") as raised:
        sweep("best", "failed", "--over", "n")
    assert raised.value.exit_status == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["report"], "required: RUN"),
        (["report", ""], "path is empty"),
        (["report", "missing"], "does not exist"),
        (["report", "empty"], "no results yet"),
        (["report", "notes.txt"], "not a whole Arrow file"),
        (["report", "slow", "--out", "notes.txt"], "cannot make the folder"),
        (["report", "x" * 300], "cannot use"),
        (["best", "slow"], "name them with --over"),
        (["best", "slow", "--over", ","], "one or more axes"),
        (["best", "slow", "--over", "n", "--json", "slow/plan.arrow"], "does not end in .json"),
        (["compare", "slow", "other"], "share no point"),
        *(
            (["compare", "slow", "slow", f"--threshold={bad}"], "percentage")
            for bad in ("5", "-1%", "nan", "x")
        ),
        (["export", "slow", "out.xlsx"], "cannot tell the format"),
        (["export", "slow", "folder.csv"], "is a folder"),
    ],
)
def test_a_usage_error_gets_one_line_and_writes_nothing(arguments, cause):
    Path("empty/parts").mkdir(parents=True)
    Path("folder.csv").mkdir()
    Path("notes.txt").write_text("mine")
    before = set(Path().rglob("*"))
    with pytest.raises(UsageError, match=cause) as raised:
        sweep(*arguments)
    assert "\n" not in str(raised.value)
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize("command", ["report", "best", "compare", "export"])
def test_help(command, capsys):
    assert sweep(command, "--help") == 0
    assert capsys.readouterr().out.startswith(f"usage: sweep {command}")


def test_a_report_loads_nothing_heavy(tmp_path):
    script = (
        "import sys; from sweep.cli.result_commands import main; main('report', [sys.argv[1]]);"
        "print({'ray', 'cupy', 'hydra', 'scipy', 'plotly'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, str(tmp_path / "slow")]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "set()"
