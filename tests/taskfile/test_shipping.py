"""Test which of the user's files are bundled and hashed as the task's source, and their copies on a node."""

import shutil
from pathlib import Path

import pytest

from commands import write_task
from sweep.taskfile.loading import bundle
from sweep.taskfile.loading.lookup import find_task
from sweep.worker.worker_task import WorkerTask

TASK = """
    sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / "lib"))
    import far

    @sweep.task
    def mine(device, op="sum"):
        import late
        from pack import inner
        here = pathlib.Path(__file__)
        files = [here.with_suffix(".cu"), here.parent / "kernels" / f"{op}_op.cu", pathlib.Path("table.txt")]
        return [far.WORD, late.WORD, inner.WORD, *(file.read_text() for file in files), "results"]
"""
CODE = {
    "lib/far.py": "WORD = 'far'",
    "bench/late.py": "WORD = 'late'",
    "bench/pack/__init__.py": "",
    "bench/pack/inner.py": "from .deep import WORD",
    "bench/pack/deep.py": "WORD = 'deep'",
    "bench/mine.cu": '#include "../lib/común.cuh"',
    "lib/común.cuh": "// shared",
    "bench/kernels/sum_op.cu": "// sum",
}
DATA = {"table.txt": "1 2 3"}
UNUSED = {"bench/other.py": "", "bench/run/parts/old_op.cu": "", "results/run/parts/000000001.arrow": ""}
READ = ["far", "late", "deep", CODE["bench/mine.cu"], "// sum", "1 2 3", "results"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "mon projet é"
    write_task(folder / "bench" / "mine.py", TASK)
    for name, text in (CODE | DATA | UNUSED).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    monkeypatch.chdir(folder)
    return folder


def read_by(copy):
    with copy.active() as task:
        return task.function(None)


def test_only_what_the_task_uses_is_bundled(project):
    files = find_task("bench/mine.py").bundle["files"]
    assert {str(Path(path).relative_to(project)) for path in files} == {"bench/mine.py", *CODE, *DATA}


@pytest.mark.parametrize("name", ["bench/mine.py", *CODE, *DATA, *UNUSED])
def test_the_source_hash_depends_only_on_code(project, name):
    before = find_task("bench/mine.py").source_hash
    (project / name).write_text((project / name).read_text() + "\n")
    assert (find_task("bench/mine.py").source_hash != before) == (name not in DATA | UNUSED)


def test_a_copy_works_without_the_originals_and_is_repaired(project, tmp_path, monkeypatch):
    sent = find_task("bench/mine.py").bundle
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project)
    assert read_by(WorkerTask(sent, tmp_path, on_driver_host=False)) == READ
    next(tmp_path.rglob("late.py")).unlink()
    next(tmp_path.rglob("sum_op.cu")).write_text("// tampered")
    assert read_by(WorkerTask(sent, tmp_path, on_driver_host=False)) == READ


def test_an_edit_during_a_run_does_not_reach_its_points(project, tmp_path):
    copy = WorkerTask(find_task("bench/mine.py").bundle, tmp_path, on_driver_host=True)
    assert read_by(copy) == READ
    (project / "bench/kernels/sum_op.cu").write_text("// edited")
    assert read_by(copy) == READ


def test_data_beyond_the_limit_is_not_bundled(project, monkeypatch):
    monkeypatch.setattr(bundle, "MAX_DATA_BYTES", 4)
    files = find_task("bench/mine.py").bundle["files"]
    assert {str(Path(path).relative_to(project)) for path in files} == {"bench/mine.py", *CODE}


@pytest.mark.parametrize("on_driver_host", [True, False])
def test_a_linked_task_finds_the_files_next_to_its_target(tmp_path, monkeypatch, on_driver_host):
    body = """
        from neighbour import WORD

        @sweep.task
        def mine(device):
            return [WORD, (pathlib.Path(__file__).resolve().parent / "k.cu").read_text()]
    """
    target = write_task(tmp_path / "real/mine.py", body)
    (tmp_path / "real/neighbour.py").write_text("WORD = 'near'")
    (tmp_path / "real/k.cu").write_text("// k")
    (tmp_path / "link.py").symlink_to(target)
    monkeypatch.chdir(tmp_path)
    sent = find_task("link.py").bundle
    if not on_driver_host:
        shutil.rmtree(target.parent)
    assert read_by(WorkerTask(sent, tmp_path / "node", on_driver_host)) == ["near", "// k"]
