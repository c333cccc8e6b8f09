import shutil
import subprocess
import sys
import zipfile

from commands import QUICK_STOP, ROOT, environment, rows_of, run_sweep


def test_a_wheel_holds_everything_under_sweep_and_runs_from_any_folder(tmp_path):
    source = tmp_path / "source"
    for name in ("sweep", "conf", "tasks"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    files = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    (wheel,) = (source / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
        archive.extractall(tmp_path / "site")
    assert packed == {name if name.startswith("sweep/") else f"sweep/{name}" for name in files}
    arguments = ("experiment=xteam_quick", "n=100", "device=cpu", *QUICK_STOP, "out=run")
    run_sweep(*arguments, cwd=tmp_path, env=environment(PYTHONPATH=str(tmp_path / "site")))
    assert [row["verified"] for row in rows_of(tmp_path / "run")] == [True] * 30
