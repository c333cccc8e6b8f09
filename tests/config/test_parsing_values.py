import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commands import write_task
from planning import plan, values
from sweep.config.values import parse_cli_values


@pytest.mark.parametrize(
    ("typed", "sizes"),
    [
        ("1e6,1_000_000,1M,1m,1MB,1000k", [10**6]),
        ("2**20,2^20,1Mi,1mib,1024KiB,0x100000", [2**20]),
        ("64KiB, 1.5K,2G,1Gi", [65536, 1500, 2 * 10**9, 2**30]),
        ("1e18,9007199254740993", [10**18, 2**53 + 1]),
        ("geom(1Ki,64Ki,4)", [1024, 4096, 16384, 65536]),
        ("1,geom(2, 8),100", [1, 2, 4, 8, 100]),
        ("geom(1,1e3,10)", [1, 10, 100, 1000]),
        ("range(1K,4K,1K)", [1000, 2000, 3000]),
        ("[1e3, 2**3]", [1000, 8]),
        ("range(1,4),10", [1, 2, 3, 10]),
        ("sort(range(1,4),reverse=true)", [3, 2, 1]),
        ("sort(3,1,2)", [1, 2, 3]),
        ("5,5,5.0,", [5]),
    ],
)
def test_sizes(typed, sizes):
    assert values(["-m", f"n={typed}"], "n") == sizes


def test_dtypes_are_the_c_types_by_one_name():
    planned = plan("-m dtype=Double,float64,UINT,uint32,float,ulong,int16")
    arguments = {p.axes["dtype"]: planned.axes["dtype"][0].argument(p.axes["dtype"]) for p in planned.points}
    expected = {"double": "f8", "uint": "u4", "float": "f4", "ulong": "u8", "short": "i2"}
    assert arguments == expected


@pytest.mark.parametrize(
    "arguments",
    [
        "-m dtype=double,uint teams=208,10400",
        "dtype=double, uint -m teams=208 , 10400",
        "'dtype=DOUBLE, uint' teams = 208,10400,208 --multirun",
        "+dtype=double,uint ++teams=208,10400 task=Reduction op=SUM timer=Hot stop=Precision -m",
        "dtype=double,uint teams=208,10400 hydra.mode=MULTIRUN experiment=none",
    ],
)
def test_spellings_of_the_main_job_give_the_same_points(arguments):
    expected = [("double", 208), ("double", 10400), ("uint", 208), ("uint", 10400)]
    assert values(arguments, "dtype", "teams") == expected
    assert plan(arguments).points == plan("-m dtype=double,uint teams=208,10400").points


def test_the_last_key_varies_fastest():
    assert values("-m teams=1,2 dtype=int,long", "teams") == [1, 1, 2, 2]


def test_text_reaches_its_axis_as_typed():
    typed = ["-m", "task=latency", "input=0,A,#,1.10,1e3,007,é,(,TRUE,nan,'"]
    assert values(typed, "input") == ["0", "A", "#", "1.10", "1e3", "007", "é", "(", "TRUE", "nan", "'"]
    assert values(["task=latency", "input=','"], "input") == [","]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text("abXé0159 .:/-+_~@#%&*=!?", min_size=1, max_size=12).map(str.strip).filter(bool))
def test_any_word_survives_hydras_grammar(word):
    (value,) = parse_cli_values("key", word)
    assert str(value) == word


@pytest.mark.parametrize("name", ["my runs/été (2)", "a,b", "1e3", "it's", "x=y [1]", "back\\slash"])
def test_out_is_not_split_or_parsed(name):
    assert plan([f"out={name}"]).settings.out == name


def test_annotations_say_how_to_read_values(tmp_path):
    body = """
        import enum, typing
        import numpy.typing as npt

        class Colour(enum.Enum):
            RED = 1

        @sweep.task
        def kinds(device: "Unknown", a: "int", b=0.5, c: bool = False, d: typing.Literal[2, 4] = 2,
                  e: Colour = Colour.RED, f: int | None = None, g: npt.DTypeLike = np.float32, dtype="uint"):
            pass
    """
    path = write_task(tmp_path / "mes tâches (1)/Kinds.py", body)
    planned = plan([f"task={path}", "a=-1K", "b=2", "c=Yes", "d=4", "e=red", "f=null"])
    (point,) = planned.points
    assert point.axes == dict(a=-1000, b=2.0, c=True, d=4, e="RED", f=None, g="float", dtype="uint")  # noqa: C408
    assert isinstance(point.axes["b"], float)
    assert planned.axes["e"][0].argument("RED").value == 1


def test_a_size_that_may_have_thousands_separators_gives_a_warning(caplog):
    assert values("-m n=177,777,777", "n") == [177, 777]
    assert "write 177_777_777" in caplog.text
    caplog.clear()
    assert values("-m threads=128,256,512", "threads") == [128, 256, 512]
    assert not caplog.text


@pytest.mark.parametrize(
    ("typed", "seconds"), [("90", 90), ("5m", 300), ("500ms", 0.5), ("1 h", 3600), ("1e3", 1000)]
)
def test_times(typed, seconds):
    assert plan([f"timeout={typed}"]).points[0].method.timeout == seconds


@pytest.mark.parametrize("annotation", ['\'Literal["float", "uint32"]\'', "'npt.DTypeLike'", "str"])
def test_however_dtype_is_annotated_the_task_gets_the_c_type(tmp_path, annotation):
    path = write_task(tmp_path / "t.py", f"@sweep.task\ndef t(device, dtype: {annotation} = 'float'): pass")
    planned = plan(["-m", f"task={path}", "dtype=float,UINT"])
    assert [planned.axes["dtype"][0].argument(p.axes["dtype"]).name for p in planned.points] == [
        "float32",
        "uint32",
    ]


@pytest.fixture
def kinds(tmp_path):
    body = """
        @sweep.task
        def kinds(device, label="a", x=0.5, n=1, shape: tuple[int, int, int] = (8, 8, 1),
                  dims: "tuple[int, ...] | None" = None, dtype="float"):
            pass
    """
    return f"task={write_task(tmp_path / 'kinds.py', body)}"


WORDS = [
    "1.10",
    "1.1",
    "no",
    "16:9",
    "007",
    "0x10",
    "1e3",
    "1_000",
    "True",
    "on",
    "2026-01-02",
    ".5",
    "+1",
    "-0",
]


def test_a_word_means_the_same_in_a_file_as_on_the_command_line(kinds, experiment):
    flow, block = f"[{', '.join(WORDS)}]", "".join(f"\n  - {word}" for word in WORDS)
    assert values([kinds, "-m", f"label={','.join(WORDS)}"], "label") == WORDS
    assert values([kinds, "-m", f"label={flow}"], "label") == WORDS
    assert values([kinds, "-m", "label='a,b',1.10"], "label") == ["a,b", "1.10"]
    assert values([kinds, *experiment(f"label: {flow}")], "label") == WORDS
    assert values([kinds, *experiment(f"grids:\n- label: {block}")], "label") == WORDS
    assert values([kinds, *experiment("n: [032, 0x10]\ndims: 0x10")], "n", "dims") == [
        (32, "0x10"),
        (16, "0x10"),
    ]


def test_a_fractional_range_has_no_rounding_error(kinds):
    assert values([kinds, "-m", "x=range(0.1,0.5,0.1)"], "x") == [0.1, 0.2, 0.3, 0.4]
    assert values([kinds, "-m", "x=range(0.1,0.4,0.1),1", "where=x!=0.3"], "x") == [0.1, 0.2, 1]


@pytest.mark.parametrize(
    ("typed", "where", "kept"),
    [
        ("n=1,1Ki", "n!='1024'", [1]),
        ("n=1,1Ki", "n*2 in ('2Ki', 3)", [1024]),
        ("label=1.1,1.10", "label==1.10", ["1.10"]),
        ("label=-1,1K,007,1000", "label in (-1, 1K, 007)", ["-1", "1K", "007"]),
        ("shape=1x2x3,4Kix2x1", "shape[0] >= 1Ki and shape[-1] == 1", ["4096x2x1"]),
        ("shape=1x2x3,4Kix2x1", "shape != 4KiX2x1", ["1x2x3"]),
        ("shape=1x2x3,4Kix2x1", "shape == (1, 2, 3)", ["1x2x3"]),
        ("dims=0x10,16,2x2x2", "dims == 0x10 or len(dims) > max(dims)", ["0x10", "2x2x2"]),
    ],
)
def test_where_reads_a_word_as_its_axis_does(kinds, typed, where, kept):
    assert values([kinds, "-m", typed, f"where={where}"], typed.partition("=")[0]) == kept


def test_a_shape_is_stored_as_text_and_passed_as_a_tuple(kinds, experiment):
    planned = plan([kinds, "-m", "shape=4096x4096x128,4KiX4Ki x 128,0x10x2**3"])
    shapes = [point.axes["shape"] for point in planned.points]
    assert shapes == ["4096x4096x128", "0x10x8"]
    assert list(map(planned.axes["shape"][0].argument, shapes)) == [(4096, 4096, 128), (0, 10, 8)]
    assert values([kinds], "shape", "dims") == [("8x8x1", None)]
    in_a_file = experiment("shape: [1x2x3, [4, 5, 6], '${n}x${n}x1']\nn: 1Ki")
    assert values([kinds, *in_a_file], "shape") == ["1x2x3", "4x5x6", "1024x1024x1"]


def test_axes_take_the_narrow_float_types(kinds):
    planned = plan([kinds, "-m", "dtype=BFloat16,float8_e4m3,float8_e5m2", "where=dtype!=float8_e5m2"])
    dtypes = [planned.axes["dtype"][0].argument(point.axes["dtype"]) for point in planned.points]
    assert [dtype.name for dtype in dtypes] == ["bfloat16", "float8_e4m3fn"]
