"""Tests that, on an existing cluster, a row's dependencies are checked on the nodes."""

from commands import QUICK_STOP, finish, rows_of, write_task

TASK = """
    @sweep.task
    def mine(device, place: str):
        texts = [open(place).read(), open("sent.txt").read(), os.getenv("MY_KNOB", "unset")]
        return sweep.Case(run=lambda: None, metrics={"saw": " ".join(texts)})
"""


def test_the_nodes_files_and_variables_count_and_the_drivers_do_not(cluster, tmp_path):
    def run_stderr(*more, address=None):
        arguments = (
            "task=mine.py",
            f"place='{on_node}'",
            "out=run",
            "device=cuda",
            "timer=wall",
            *QUICK_STOP,
            *more,
        )
        address = f"cluster.address={address or cluster.address}"
        return finish(cluster.sweep(*arguments, address, cwd=project, env={"MY_KNOB": "the driver's"})).stderr

    project, on_node = tmp_path / "project", tmp_path / "on the node.txt"
    write_task(project / "mine.py", TASK)
    for path in (on_node, project / "sent.txt"):
        path.write_text("one")
    cluster.start_head(["Alpha 100/0"])
    run_stderr()
    assert rows_of(project / "run")[0]["saw"] == "one one unset"
    assert "0 to measure" in run_stderr()
    assert "no node could say" in run_stderr(address="127.0.0.1:1")
    for path in (on_node, project / "sent.txt"):
        path.write_text("two")
    assert f"1 row out of date: {on_node} has changed; {project}/sent.txt has changed\n" in run_stderr()
    assert rows_of(project / "run")[0]["saw"] == "two two unset"
