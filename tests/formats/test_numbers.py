"""Every number gets the very float that Python gives it, so that the CLI and the library agree."""

import math
import random
import struct
from decimal import Decimal, localcontext

import numpy as np
import pytest

from stream_wkm.formats.kernels import interpreter
from tests.formats.driver import read

EDGES = [
    "0",
    "-0",
    "-0.0",
    "0e999999999999999999999",
    "1e22",
    "1e23",
    "1E+2",
    "9007199254740993",
    "9007199254740992.5",
    "0.1",
    "1e-22",
    "1e-23",
    "2.2250738585072011e-308",
    "2.2250738585072014e-308",
    "4.9e-324",
    "2e-324",
    "1e-400",
    "1.7976931348623157e308",
    "1e309",
    "1e-307",
    "9999999999999999999e288",
    "9999999999999999999",
    "18446744073709551615",
    "18446744073709551616",
    "7.3177701707893310e15",
    "1.00000000000000011102230246251565404236316680908203125",
    "1.00000000000000011102230246251565404236316680908203126",
    "0.000000000000000000000000000000000000000000012345678901234567",
    "123456789012345678901234567890123456789.5",
    "1234567890123456789012345678901",
    "-123456789012345678901234567890.1",
    "0.00000000000000000000000000000000",
]


def spellings(rng):
    value = struct.unpack("d", rng.randbytes(8))[0]
    if math.isfinite(value):
        yield repr(value)
    value = rng.gauss(0, 1) * 10 ** rng.randint(-8, 20)
    yield from (
        repr(value),
        f"{value:.18e}",
        f"{value:.{rng.randint(0, 30)}f}",
        repr(float(np.float32(value))),
    )
    with localcontext(prec=200):  # half way between two floats, and just beside that
        middle = (Decimal(value) + Decimal(math.nextafter(value, math.inf))) / 2
        yield from (str(middle), f"{middle:.{rng.randint(15, 22)}e}")
    yield f"{rng.getrandbits(rng.randint(1, 70))}e{rng.randint(-330, 310)}"
    yield f"{(rng.getrandbits(53) | 1 << 53 | 1) * 5 ** (n := rng.randint(0, 4))}e-{n}"  # an exact tie


@pytest.mark.parametrize(
    ("header", "form", "mark"),
    [("", '{"x":%s}', "."), ("", '{"x":"%s"}', "."), ("x\n", "%s", "."), ("x;y\n", '"%s";0', ",")],
)
@pytest.mark.parametrize(
    ("allowance", "count"), [(0, 5000), (math.inf, 300)], ids=["compiled", "interpreted"]
)
def test_numbers_are_read_bit_for_bit_as_float_reads_them(header, form, mark, allowance, count, monkeypatch):
    monkeypatch.setattr(interpreter, "ALLOWANCE", allowance)
    rng = random.Random(form)
    texts = EDGES + [text for _ in range(count) for text in spellings(rng)]
    result = read(header + "\n".join(form % text.replace(".", mark) for text in texts), "x", decimal=mark)
    assert result.rejects == []
    assert [x.hex() for (x,) in result.points] == [float(text).hex() for text in texts]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("+1", 1),
        (".5", 0.5),
        ("5.", 5),
        ("007", 7),
        (" 2.5 ", 2.5),
        ("2.125\u00a0", 2.125),
        ("−3.5", -3.5),
        ("−3.125", -3.125),
        ("１２.５", 12.5),
        ("1,234.5", 1234.5),
        ("1,234,567", 1234567),
        ("1\u202f234.5", 1234.5),
        ("1'234", 1234),
        ("12%", 0.12),
        ("-0.7 %", -0.007),
        ("$1,200.50", 1200.5),
        ("-$5", -5),
        ("5 €", 5),
        ("(35)", -35),
        ("$ (1,200.50)", -1200.5),
        ("35-", -35),
    ],
)
def test_numbers_as_people_type_them(text, value):
    assert read(f'x,y\n"{text}",1').points == [[value, 1]]
    assert read(f'{{"x":"{text}","y":1}}').points == [[value, 1]]


@pytest.mark.parametrize(
    "text",
    [
        "n/a",
        "NaN",
        "inf",
        "-",
        ".",
        "e5",
        "1e",
        "1e+",
        "0x10",
        "1_000",
        "1.2.3",
        "12 34",
        "-5-",
        "(5",
        "%5",
        "2²",
    ],
)
def test_text_that_only_resembles_a_number_is_rejected(text):
    for data in (f"x,y\n1.5,1\n{text},1", f'{{"x":1.5,"y":1}}\n\n{{"x":"{text}","y":1}}'):
        (reject,) = read(data).rejects
        assert reject[:3] == (3, "not_a_number", f'field "x" is "{text}", expected a number')
