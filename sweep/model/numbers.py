"""Parse numbers as people type them: 1e6, 1_000_000, 2**20, 64KiB, 1M, and shapes such as 4Kix128."""

import functools
import re
from fractions import Fraction

_NUMBER = re.compile(
    r"""(?P<sign>[-+]?) \s* (?P<digits>(\d[\d_]*\.?[\d_]*|\.\d+) (e[-+]?\d{1,3})?)
    \s* ( (\*\*|\^) \s* (?P<power>-?\d{1,3}) | (?P<prefix>[kmgt])? (?P<binary>(?<=[kmgt])i)? b? )""",
    re.IGNORECASE | re.VERBOSE,
)


def read_number(value: object) -> Fraction:
    """Parse a number exactly. K, M, G and T are powers of 1000; Ki, Mi, Gi and Ti are powers of 1024."""
    if isinstance(value, int) and not isinstance(value, bool):
        return Fraction(value)
    text = str(value).strip()
    try:
        if re.fullmatch(r"0x[\da-f_]+", text, re.IGNORECASE):
            return Fraction(int(text, 16))
        if match := _NUMBER.fullmatch(text):
            number = Fraction(match["digits"]) ** int(match["power"] or 1)
            if match["prefix"]:
                number *= (1024 if match["binary"] else 1000) ** ("kmgt".index(match["prefix"].lower()) + 1)
            return -number if match["sign"] == "-" else number
    except (ValueError, ZeroDivisionError):
        pass
    raise ValueError(f"'{text}' is not a number; write it like 4096, 1e6, 2**20, 1M or 64KiB")


def read_int(value: object) -> int:
    """Parse a whole number that fits in 64 bits, in any notation that `read_number` accepts."""
    number = read_number(value)
    if number.denominator != 1:
        raise ValueError(f"{value} is fractional; give a whole number")
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"{value} does not fit 64 bits; give a number below 2**63")
    return int(number)


def read_float(value: object) -> float:
    try:
        return float(read_number(value))
    except OverflowError:
        raise ValueError(f"{value} is too large; give a number below 1e308") from None


def read_seconds(value: object) -> float:
    """Parse a duration, with or without a unit, into seconds. Here 5m is five minutes, not five million."""
    units = {"us": 1e-6, "ms": 1e-3, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
    match = re.fullmatch(r"([-+.\d_e]+)\s*([a-z]*)", str(value).strip().lower())
    if not match or match[2] not in units:
        raise ValueError(f"'{value}' is not a time; write seconds, or as 500ms, 2s, 5min or 1h")
    return read_float(match[1]) * units[match[2]]


def read_shape(value: object) -> str:
    """Parse a shape, given as a tuple or as sizes joined by x, into its stored text. Here 0x10 is 0 by 10."""
    words = value if isinstance(value, list | tuple) else re.split("[xX\N{MULTIPLICATION SIGN}]", str(value))
    try:
        sizes = [read_int(word) for word in words]
    except ValueError:
        sizes = []
    if not sizes or min(sizes) < 0:
        raise ValueError(f"'{value}' is not a shape; join whole sizes with x, as in 4096x4096 or 4Kix128")
    return "x".join(map(str, sizes))


@functools.lru_cache(4096)
def shape_sizes(stored: str) -> tuple[int, ...]:
    """Convert a stored shape, such as "4096x128", to a tuple of integers."""
    return tuple(map(int, stored.split("x")))


def read_bool(value: object) -> bool:
    word = str(value).strip().casefold()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f"'{value}' is neither true nor false; give one of the two")
    return word in ("true", "yes", "on", "1")


def format_bytes(count: int) -> str:
    """Format a size both exactly and in GiB."""
    return f"{count:,} bytes ({count / 2**30:.2f} GiB)"
