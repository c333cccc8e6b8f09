"""A mistake is one line with its cause and remedy, status 2, and nothing started or written."""

import shlex

import pytest

from commands import write_task
from sweep.cli.main import main

FILES = {
    "broken.py": "import no_such_module",
    "syntax.py": "def (",
    "exits.py": "sys.exit(0)",
    "empty.py": "",
    "no_device.py": "@sweep.task\ndef a(n: int, dtype='float'): pass",
    "positional.py": "@sweep.task('wall')\ndef a(device): pass",
    "hidden_type.py": "@sweep.task\ndef a(device, acc: 'Kind' = 'float'): pass",
    "two.py": "@sweep.task\ndef a(device): pass\n@sweep.task\ndef b(device): pass",
    "reserved.py": "@sweep.task\ndef a(device, status: int = 1): pass",
    "keyed.py": "@sweep.task\ndef a(device, seed: int = 1): pass",
    "required.py": "@sweep.task\ndef a(device, size: int): pass",
    "unclear.py": "@sweep.task\ndef a(device, shape=(1, 2)): pass",
}
EXPERIMENTS = {
    "tabs": "n:\n\t- 1",
    "typo": "grids: [{team: 1}]",
    "none_left": "n: []",
    "twice": "n: 1\nn: 2",
    "flat": "stop: count",
    "thousands": "n: [1,048,576]",
    "no_grids": "grids: []",
    "blank": "# nothing yet",
    "misplaced": "grids: [{task: writer, n: 1Gi}, {task: reduction}]",
    "unquoted": "grids: [{n: geom(1,8,2)}]",
}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("team=1", "did you mean 'teams'"),
        ("+team=1", "did you mean 'teams'"),
        ("DTYPE=uint", "did you mean 'dtype'"),
        ("chunk=1", "the axes are op, dtype"),
        ("workers=2", "did you mean 'cluster.workers'"),
        ("cluster.worker=2", "did you mean 'cluster.workers'"),
        ("stop.samples=5", "add stop=count"),
        ("stop=count stop.samples=0", "give 1 or more"),
        ("stop=quick", "choose from"),
        ("experiment=xteam_quik", "did you mean 'xteam_quick'"),
        ("dtype=dobule", "did you mean 'double'"),
        ("op=average", "choose from sum, max"),
        ("timer=warm", "timer: unknown value"),
        ("task=reducton", "did you mean 'reduction'"),
        ("task=missing.py", "does not exist"),
        ("n=1.5", "fractional"),
        ("n=-4", "give 1 or more"),
        ("n=0", "give 1 or more"),
        ("n=big", "write it like"),
        ("n=1e30", "64 bits"),
        ("n=nan", "not a number"),
        ("n=true", "not a number"),
        ("n=", "has no value"),
        ("n={a:1}", "n"),
        ("-m cluster={workers:1},{workers:2}", "cluster.KEY"),
        ("task=writer chunk=0", "give 1 or more"),
        ("threads=1025", "from 0 to 1024"),
        ("task=transform threads=2048", "from 0 to 1024"),
        ("-m n=1,000,000", "write 1_000_000"),
        ("n=1,000,000", "write 1_000_000"),
        ("teams=1,2", "add -m"),
        ("teams=[1,2]", "add -m"),
        ("-m teams=1,2 teams=3", "given twice"),
        ("-m teams=range(5,1)", "empty"),
        ("-m n=geom(8,2)", "no points"),
        ("-m n=range(1,5,0)", "step"),
        ("-m n=interval(1,5)", "use range()"),
        ("-m n=lin(1,5)", "cannot read"),
        ("where=n<0", "empty"),
        ("-m n=range(1,1e12)", "over the limit"),
        ("-m n=range(1,1001) teams=range(1,1001) threads=range(1,1001)", "1,000,000,000 points"),
        ("repeats=2M", "over the limit"),
        ("repeats=0", "give 1 or more"),
        ("timeout=0", "more than 0"),
        ("-m device=cpu,cuda", "cannot be swept"),
        ("cluster.address=http://head:8265", "ray://HOST:PORT"),
        ("device=cpu cluster.each=gpu", "need GPUs"),
        ("out=broken.py/run", "cannot write"),
        ("out=broken.py", "cannot write"),
        ("'n=${nothing}'", "does not resolve"),
        ("-m n=1,2 'out=${n}'", "swept key"),
        ("where=team>1", "did you mean 'teams'"),
        ("where=n=1", "no expression"),
        ("where=dtype==dobule", "did you mean 'double'"),
        ("teams=0 where=n/teams>1", "at n=177777777 teams=0"),
        ("where=9**9**9**9>n", "too large"),
        ("\"where=__import__('os').mkdir('made')\"", "not allowed"),
        ("where=n.real>0", "not allowed"),
        ("task=broken.py", "line 5: ModuleNotFoundError"),
        ("task=syntax.py", "SyntaxError"),
        ("task=exits.py", "SystemExit"),
        ("task=empty.py", "put @sweep.task"),
        ("task=two.py", "two.py:a"),
        ("task=two.py:c", "no task 'c'"),
        ("task=reserved.py", "rename the parameter"),
        ("task=keyed.py", "rename the parameter"),
        ("task=required.py", "size=VALUE"),
        ("task=unclear.py", "annotate it"),
        ("-cd . experiment=tabs", "line 2"),
        ("-cd . experiment=typo", "did you mean 'teams'"),
        ("-cd . experiment=none_left", "empty"),
        ("-cd . experiment=twice", "duplicate key"),
        ("-cd . experiment=flat", "override /stop: count"),
        ("--config-dir nowhere", "does not exist"),
        ("--config-name nothing", "nothing"),
        ("-cd . experiment=thousands", "1_000"),
        ("-cd . experiment=no_grids", "empty"),
        ("-cd . experiment=blank", "empty"),
        ("-cd . experiment=misplaced", "nor an axis of writer"),
        ("-cd . experiment=unquoted", "in quotes"),
        ("task=no_device.py", "make `device` its first"),
        ("task=positional.py", "timer='wall'"),
        ("task=hidden_type.py", "annotation cannot be read"),
        ("-m teams=1,000,2000", "1_000"),
        ("-m n=geom(1,1000,1.0000000000000000001)", "no points"),
        ("'where=n>1, n<4'", "no condition"),
        ("'where=n==1 or 2'", "no condition"),
        ("'where=n==(1,2)'", "not allowed"),
        ("timeout=2Ki", "not a time"),
        ("stop.min_time=5", "raise it to 5.2"),
        ("stop.warmup_time=3", "raise it to 6"),
        ("hydra.run.dir=here", "out="),
        ("--fast", "see sweep --help"),
        ("reduction", "task=reduction"),
        ("reprot run", "did you mean 'report'"),
        ("hydra/launcher=ray", "cluster.address"),
    ],
)
def test_mistake(arguments, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr("sweep.engine.run.Run._measure", lambda *_: pytest.fail("the run began"))
    for name, body in FILES.items():
        write_task(tmp_path / name, body)
    (tmp_path / "experiment").mkdir()
    for name, text in EXPERIMENTS.items():
        (tmp_path / "experiment" / f"{name}.yaml").write_text(text)
    before = set(tmp_path.rglob("*"))
    assert main(shlex.split(arguments)) == 2
    stdout, stderr = capsys.readouterr()
    (line,) = stderr.splitlines()
    assert said in line
    assert "; " in line
    assert (stdout, set(tmp_path.rglob("*"))) == ("", before)
