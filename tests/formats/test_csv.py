import pytest

from stream_wkm.formats.base import MAX_ROW_LINES, MAX_TITLE_LINES, InputError
from tests.formats.driver import read

POINTS = [[1.5, -2], [3, 4.25]]


def test_rows_are_written_untouched_with_a_last_column():
    result = read(b'name, X ,y\r\n"Z\xf6e ""Z"",\r\nJr", 1.50 ,"2"\r\n')
    assert result.output == b'name, X ,y,cluster\n"Z\xf6e ""Z"",\r\nJr", 1.50 ,"2",1\n'


@pytest.mark.parametrize(
    "data",
    [
        "x,y\n1.5,-2\n3,4.25",
        "\ufeffx,y\r\n1.5,-2\r\n3,4.25\r\n",
        "x,y\r1.5,-2\r3,4.25\r",
        "y;x\n-2;1.5\n4.25;3\n",
        "x;y\n1,5;-2\n3;4,25\n",
        "x\ty\n1,5\t-2\n3\t4,25\n",
        "x|y\n1.5|-2\n3|4.25\n",
        'x,y\n"1,5",-2\n3,"4,25"\n',
        "size, in m;x;y\na, b;1,5;-2\nc;3;4,25\n",
        '"x","y"\n"1.5","-2"\n"3","4.25"\n',
        'n, x, y\n "a, b", 1.5, -2\nc, 3, 4.25\n',
        " X , Y \n1.5,-2\n3,4.25\n",
        "x,y,\n1.5,-2,\n\n,,\n  \n3,4.25,\n,,\n",
        "Sales, by x\nRows,2\n,\nx,y\n1.5,-2\n3,4.25\n",
        '[Report] on 12" pipes\n\nx,y\n1.5,-2\n3,4.25\n',
        "sep=;\nx;y\n1.5;-2\n3;4.25\n",
        '"long\nname",x,y,"and\nthis"\na,1.5,-2,b\nc,3,4.25,d\n',
        'n,x,y\n"1,2,3\n4,5,6\n",1.5,-2\n5" disk,3,4.25\n',
    ],
)
def test_a_table_as_people_save_it_gives_the_same_points(data):
    result = read(data)
    assert (result.points, result.rejects, result.features) == (POINTS, [], ["x", "y"])
    assert read(data, cuts=range(len(data)), restart=True) == result


def test_an_exact_name_wins_over_one_in_another_case():
    assert read("X,x,Unit Price\n1,2,3\n", "x,unit_price").points == [[2, 3]]


@pytest.mark.parametrize(
    ("data", "options", "features"),
    [
        ("1.5,-2\n3,4.25\n", {"features": None}, [0, 1]),
        ("1,5;-2\n3;4,25\n", {"features": None}, [0, 1]),
        ("a,-2,1.5\nb,4.25,3\n", {"features": "2,1"}, [2, 1]),
        ("1.5,9,-2\n3,9,4.25\n", {"features": None, "weight": "1"}, [0, 2]),
        ("0,1\n1.5,-2\n3,4.25\n", {"features": "0,1", "header": True}, [0, 1]),
        ("a,b\n1.5,-2\n3,4.25\n", {"features": "0,1", "header": True}, [0, 1]),
        ("id,2019,2020\na,1.5,-2\nb,3,4.25\n", {"features": "2019,2020"}, ["2019", "2020"]),
        ("1.5,-2\n3,4.25\n", {"features": None, "known": [0, 1]}, [0, 1]),
    ],
)
def test_columns_by_number(data, options, features):
    result = read(data, **options)
    assert (result.points, result.rejects, result.features) == (POINTS, [], features)


def test_a_table_without_a_header_gets_none():
    assert read("0,1\n3,4\n", None, header=False).output == b"0,1,0\n3,4,3\n"


def test_a_wider_table_than_the_model_shows_in_the_features():
    assert read("1,2,3\n", None, known=[0, 1]).features == [0, 1, 2]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("lat,lon\n", {"features": "lat,lng"}, 'header on line 1 has no field "lng"; did you mean "lon"'),
        (
            "Title\nlat;lon\n1;2\n",
            {"features": "lat,depth"},
            'line 2 has no field "depth"; choose from "lat", "lon"',
        ),
        ("x,y,size\n1,2,3\n", {"weight": "sise"}, 'did you mean "size"'),
        ("id,name,x\n1,a,2\n", {"features": None}, 'numeric fields seen are "id", "x"$'),
        ("a,b\n1,2\n", {"features": None}, 'numeric fields seen are "a", "b"$'),
        ("x,y,x\n", {}, 'has 2 columns named "x"'),
        ("x,y,Cluster\n", {}, "--label-field"),
        ("0,1,2\n", {"features": None}, "--header or --no-header"),
        ("1,2\n" * (MAX_TITLE_LINES + 1), {}, "no header is above it"),
        ("some text\n" * (MAX_TITLE_LINES + 1), {}, "neither JSON Lines nor CSV"),
        ("x,y\n1,2\n".encode("utf-16"), {}, "UTF-16 text; pass --encoding"),
        ("x,y\n1,2\n".encode("utf-16-le"), {}, "UTF-16 text"),
        ("durée,y\n1,2\n".encode("cp1252"), {"features": "durée,y"}, "--encoding cp1252"),
        (b'\0\0\0\0\7{"x":1}\n', {}, "--schema-registry"),
        (b"\7\3\2\xfe\n" * 60, {}, "unknown kind"),
        (b"PK\x03\x04\n", {}, "spreadsheet"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_unusable_table_stops_the_run_without_waiting_for_its_end(data, options, message):
    with pytest.raises(InputError, match=message):
        read(data, last=False, **options)


def test_a_column_number_past_the_last_is_refused():
    with pytest.raises(InputError, match="numbered from 0"):
        read("5,6\n7,8\n", "1,2")


def test_empty_input_and_a_lone_header_give_no_events():
    assert read("").output == read("\n\n").output == b""
    assert read("x,y").output == b"x,y,cluster\n"


@pytest.mark.parametrize(
    ("row", "reason", "detail"),
    [
        ("a,1", "wrong_length", "has 2 cells, expected 3"),
        ("a,1,5,2", "wrong_length", "has 4 cells, expected 3"),
        ("a,,2", "missing", 'field "x"'),
        ("a, ,2", "missing", 'field "x"'),
        ("a,1,#REF!", "not_a_number", 'field "y" is "#REF!"'),
        ("n,x,y", "not_a_number", 'field "x" is "x"'),
        ('a,"1,5",2', "not_a_number", "see --decimal"),
        ('"a" b,1,2', "malformed", "quote"),
        ('"a,1,2', "malformed", "quote"),
        ('a,1,"2', "malformed", "quote"),
    ],
)
def test_a_bad_row_is_rejected_with_its_line_reason_and_text(row, reason, detail):
    result = read(f'n,x,y\n"two\nlines",1.5,2\n{row}\nb,3,4\n"c",5,6\n')
    (reject,) = result.rejects
    assert (result.lines, reject.line, reject.reason, reject.text) == ([2, 5, 6], 4, reason, row.encode())
    assert detail in reject.detail


def test_a_stray_quote_holds_a_live_stream_back_only_up_to_the_limit():
    result = read('n,x,y\n"a,1,2\n' + "b,3,4\n" * MAX_ROW_LINES, last=False)
    assert (len(result.points), result.faults) == (MAX_ROW_LINES, [(2, "malformed")])


def test_missing_cells_can_be_ignored():
    result = read("x,y\n1,\nNA,2\nabc,3\n", missing="ignore")
    assert (result.points, result.faults) == ([[1, None], [None, 2]], [(4, "not_a_number")])


@pytest.mark.parametrize(
    ("data", "options", "first"),
    [
        ("x;y\n1,234;2\n3;4,5\n", {}, 1.234),
        ("x;y\n1.234;2\n3;4.5\n", {}, 1.234),
        ("x;y\n1.234,5;2\n", {}, 1234.5),
        ("x\ty\n1.234\t2\n", {}, 1.234),
        ("x;y\n1.234;2\n", {"decimal": ","}, 1234),
        ('x,y\n"1,234",2\n', {"decimal": "."}, 1234),
    ],
)
def test_a_number_that_could_be_thousands_is_read_by_the_evidence(data, options, first):
    result = read(data, cuts=range(len(data)), **options)
    assert result == read(data, **options)
    assert result.points[0][0] == first


def test_thousands_are_read_once_another_number_shows_the_mark():
    assert read('x,w\n1,"1,200"\n2,"1,250,000"\n', "x", weight="w").weights == [1200, 1_250_000]
    assert read("x;y\n1.234;2\n3;4,5\n").points == [[1234, 2], [3, 4.5]]


@pytest.mark.parametrize(("rows", "last"), [(1, True), (MAX_ROW_LINES + 5, False)])
def test_a_number_that_stays_ambiguous_stops_the_run(rows, last):
    with pytest.raises(InputError, match=r'line 2: "1,234" in column "x" may be 1234 or 1\.234.*--decimal'):
        read("x;y\n1,234;2\n" + "1;2\n" * rows, last=last)


@pytest.mark.parametrize(
    ("foot", "is_total"),
    [
        ("Total,897,9\n", True),
        ("Grand total:,897,3\n\n,,\nSource: the depots\n", True),  # the other column is a mean
        ("Summe,897.1,9", True),
        (",897,9\n", True),
        (",897,1\n", False),
        ("Total,12,1\n", False),
        ("Leeds,897,9\n", False),
        ("Total,897,9\nLeeds,1,1\n", False),
    ],
)
def test_a_sum_at_the_foot_is_rejected_and_a_depot_named_total_is_not(foot, is_total):
    data = "n,x,y\na,400,2\nb,90,3\nc,407,4\n" + foot
    result = read(data)
    assert ((5, "total") in result.faults, 5 in result.lines) == (is_total, not is_total)
    assert read(data, cuts=range(len(data)), restart=True) == result


def test_a_last_row_that_is_only_named_like_a_total_is_pointed_out(caplog):
    assert len(read("n,x,y\na,1,2\nTotal,5,5\n").points) == 2
    assert "line 3 looks like a row of totals" in caplog.text


@pytest.mark.parametrize(
    "cell", ['"[0.1, 7]"', "[0.1 7. ]", '"[1.e-01\n 7.e+00]"', '"(0.1, 7)"', '"{0.1,7}"']
)
@pytest.mark.parametrize(("features", "known"), [("v,z", ()), (None, ["v[0]", "v[1]", "z"])])
def test_a_vector_in_one_cell(cell, features, known):
    data = f"id,v,z\n6,n/a,1\n7,{cell},2\n8,[1 2 3],4\n9,[1 x],4\n10,,4\n11,[3 4],5\n"
    result = read(data, features, known=known)
    assert (result.features, result.points) == (["v[0]", "v[1]", "z"], [[0.1, 7, 2], [3, 4, 5]])
    assert [reject.detail for reject in result.rejects[1:]] == [
        'field "v" has length 3, expected length 2',
        'field "v[1]" is "x", expected a number',
        'field "v[0]" is missing or empty',
    ]
    assert read(data, features, known=known, cuts=range(len(data)), restart=True).output == result.output
