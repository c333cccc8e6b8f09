"""Writing parts, and merging whatever is found among them."""

import errno
import os
import random
import shutil
import time

import pyarrow as pa
import pytest

from sweep.errors import SweepError, UsageError
from sweep.results import parts as parts_module
from sweep.results.files import write_arrow
from sweep.results.merge import merge_parts
from sweep.results.parts import PartWriter
from sweep.results.schema import VERSION_KEY, rows_to_table

AXES = {"i": "int"}


@pytest.fixture
def parts(tmp_path, monkeypatch):
    monkeypatch.setattr(parts_module, "FLUSH_INTERVAL_S", 0.005)
    folder = tmp_path / "mon résultat" / "parts"
    folder.mkdir(parents=True)
    return folder


def row(i, **more):
    known = {
        "task": "t",
        "device": "cpu",
        "repeat": 0,
        "status": "ok",
        "source_hash": "a",
        "settings_hash": "s",
    }
    return {**known, "i": i, "point_id": f"p{i}", "samples_s": [float(i)] * (i % 3 + 1), **more}


def write(parts, *rows):
    writer = PartWriter(parts, AXES)
    for one in rows:
        writer.add(one)
    writer.close()
    return max(parts.glob("0*.arrow"))


def merged(parts, *names):
    return list(zip(*merge_parts(parts.parent).select(names).to_pydict().values(), strict=True))


def test_rows_are_flushed_in_the_background_and_small_parts_are_combined(parts, monkeypatch):
    monkeypatch.setattr(parts_module, "ROLL_UP_PARTS", 4)
    writer = PartWriter(parts, AXES)
    for i in range(10):
        writer.add(row(i, metric=i if i % 2 else None))
        while len(merge_parts(parts.parent)) <= i:  # which also reads while parts are rolled up
            writer.check()
            time.sleep(0.001)
    writer.close()
    assert sorted(pa.ipc.open_file(path).read_all().num_rows for path in parts.iterdir()) == [1, 1, 4, 4]
    assert merged(parts, "i", "metric") == [(i, i if i % 2 else None) for i in range(10)]


def test_rows_duplicated_by_a_kill_while_combining_parts_count_once(parts):
    shutil.copy(write(parts, row(0), row(1)), parts / "000000099.arrow")
    assert merged(parts, "i") == [(0,), (1,)]


def test_the_newest_row_wins_and_repeats_of_an_older_source_are_dropped(parts):
    write(parts, row(0, status="crashed"), row(1), row(1, repeat=1))
    write(parts, row(0), row(1, source_hash="b"))
    assert merged(parts, "i", "repeat", "status", "source_hash") == [(0, 0, "ok", "a"), (1, 0, "ok", "b")]


def test_a_copied_part_does_not_hide_later_rows(parts):
    shutil.copy(write(parts, row(0)), parts / "backup.arrow")
    write(parts, row(0, source_hash="b"))
    assert merged(parts, "source_hash") == [("b",)]


@pytest.mark.parametrize("count", [50, 12_000])
def test_samples_stay_with_their_rows_when_sorted_into_grid_order(parts, count):
    ran = random.Random(0).sample(range(count), count)
    for number, start in enumerate(range(0, count, count // 5), 1):
        rows = [
            row(i, status="error", samples_s=None) if i % 7 == 0 else row(i)
            for i in ran[start:][: count // 4]
        ]
        write_arrow(rows_to_table(rows, AXES), parts / f"{number:09d}.arrow")
    write_arrow(pa.table({"point_id": [f"p{i}" for i in range(count)]}), parts.parent / "plan.arrow")
    assert merged(parts, "i", "samples_s") == [
        (i, row(i)["samples_s"] if i % 7 else None) for i in range(count)
    ]


def test_truncated_and_foreign_files_are_reported_once_and_skipped(parts, caplog):
    write(parts, row(0))
    cut = write(parts, row(1))
    cut.write_bytes(cut.read_bytes()[:-100])
    (parts / "notes.txt").write_text("mine")
    (parts / "folder").mkdir()
    (parts / "000000007.arrow").touch()
    write_arrow(pa.table({"x": [1]}), parts / "other.arrow")
    write(parts, row(2))
    named = set()
    for _ in range(2):
        assert merge_parts(parts.parent, named)["i"].to_pylist() == [0, 2]
    assert named == {cut.name, "notes.txt", "folder", "000000007.arrow", "other.arrow"}
    assert len(caplog.messages) == len(named)
    assert all(str(parts / name) in caplog.text for name in named)


def test_a_newer_format_is_refused_by_name(parts):
    newer = pa.table({"anything": [1]}).replace_schema_metadata({VERSION_KEY: b"99"})
    write_arrow(newer, parts / "000000001.arrow")
    with pytest.raises(UsageError, match=r"000000001\.arrow has format version 99.*upgrade sweep"):
        merge_parts(parts.parent)


def test_no_space_is_reported_and_leaves_no_half_part(parts, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    whole = write(parts, row(0))
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(SweepError, match="No space left on device; free some space"):
        write(parts, row(1))
    assert list(parts.iterdir()) == [whole]


def test_a_relative_folder_is_found_after_the_working_folder_changes(parts, monkeypatch):
    monkeypatch.chdir(parts.parent)
    writer = PartWriter(parts.relative_to(parts.parent), AXES)
    monkeypatch.chdir(parts)
    writer.add(row(0))
    writer.close()
    assert merge_parts(parts.parent)["i"].to_pylist() == [0]
