import datetime
import json
import re
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

import fermiac as fm
from fermiac.cli.dataset import ReadOptions, read_dataset

CLEAN = "site,dose_mg,y\n007,1,-0.5\nNA,2,1250.25\n7,3,\n"
EXPECTED = {"site": ["007", "NA", "7"], "dose_mg": [1, 2, 3], "y": [-0.5, 1250.25, np.nan]}
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
ROWS = [["site", "dose_mg", "y"], ["007", 1, -0.5], ["NA", 2, 1250.25], [7, 3, None]]


@fm.model
def trial(site, dose_mg, y):
    fm.groups("site", site)


@fm.model
def single(y): ...


@pytest.fixture
def read(tmp_path):
    def read(content, function=trial, name="data.csv", **choices):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_dataset(
            tmp_path / name, function, ReadOptions(**{"labels": ["site"] * (function is trial), **choices})
        )

    return read


def save_workbook(path, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)


def check(dataset):
    np.testing.assert_equal({name: x.tolist() for name, x in dataset.arguments.items()}, EXPECTED)
    assert dataset.arguments["dose_mg"].dtype.kind == "i"


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "mark before a quote": '\ufeff"site"' + CLEAN[4:],
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "semicolons with points": CLEAN.replace(",", ";"),
    "thousands points": SEMICOLONS.replace("1250", "1.250"),
    "thousands spaces": SEMICOLONS.replace("1250", "1\xa0250"),
    "thousands commas": CLEAN.replace("1250.25", '"1,250.25"'),
    "header": CLEAN.replace("site,dose_mg,y", " SITE ,Dose Mg, Y"),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Trial of 2024, by site; y\nsite,North\n\n" + CLEAN,
    "title and semicolons": "Trial, second round;;\n;;\n" + SEMICOLONS,
    "separator line": "sep=;\n" + SEMICOLONS,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "other columns": 'site,dose_mg,y,x,x\n007,1,-0.5,"a,\nb",1\nNA,2,1250.25,2,?\n7,3,,,\n',
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "a word for missing": CLEAN.replace("3,", "3,N/A"),
}


@pytest.mark.parametrize("kind", SAME)
def test_a_file_as_people_save_it(read, kind):
    check(read(SAME[kind]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("1250.25", "12o"), "column 'y', row 3 holds '12o', which is not a number"),
        ("Title\n\n" + CLEAN.replace("1250.25", "<5"), "column 'y', row 5 holds '<5'"),
        (CLEAN.replace("1250.25", "10²"), "row 3 holds '10²'"),
        (
            CLEAN.replace("1250.25", '"1,25"'),
            "row 3 holds '1,25', which is not a number with the decimal mark",
        ),
        ('site,dose_mg,y\na,1,"1,250"\n', "column 'y', row 2 holds '1,250', which may be 1.25 or 1250"),
        ("site;dose_mg;y\na;1;1.250\n", "column 'y', row 2 holds '1.250', which may be 1.25 or 1250"),
        (CLEAN.replace("-0.5", "-0,5"), "row 2 has 4 cells, but the header in row 1 has 3"),
        (CLEAN.replace("2,1250", "1250"), "row 3 has 2 cells"),
        (CLEAN.replace("NA", '"NA'), "row 3 cannot be read"),
        (CLEAN.replace("NA", ""), "column 'site', row 3 has no label"),
        (CLEAN + "Total,6,1249.75\n", "row 5, the last, holds 'Total'"),
        (CLEAN.replace("dose_mg", "dose"), "--column dose_mg=COLUMN). Its columns are 'site', 'dose', 'y'"),
        ("site,dose_mg,y,y\na,1,2,3\n", "the columns 'y' and 'y' could each be y"),
        ("site,dose_mg,y\n", "no rows of data"),
        ("", "no rows of data"),
        (CLEAN.replace("NA", "Zürich").encode("cp1252"), "row 3 is not utf-8 text"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
    ],
)
def test_an_ambiguous_file_names_the_cause_and_the_place(read, content, message):
    with pytest.raises(fm.ModelError, match=f"data.csv: .*{re.escape(message)}"):
        read(content)


def test_options_settle_what_a_file_leaves_open(read):
    check(read(CLEAN.encode("utf-16"), encoding="utf-16"))
    check(read(CLEAN.replace("dose_mg", "Dose (mg/kg)"), columns=["dose_mg=Dose (mg/kg)"]))
    assert read("y;x\n1.250;1\n", single, decimal=",").arguments["y"] == 1250
    assert read("y\n1\nA\n", single, labels=["Y"]).arguments["y"].tolist() == ["1", "A"]
    assert read("a,b\n1,2\n3,4\n", single, columns=["y=b", "y=a"]).arguments["y"].tolist() == [[2, 1], [4, 3]]
    with pytest.raises(fm.ModelError, match="the arguments of single are y"):
        read(CLEAN, single, columns=["x=y"])


def test_other_columns_show_the_decimal_mark(read):
    assert read("site;dose_mg;y\na;1.250;0,5\n").arguments["dose_mg"] == 1250
    assert read("site;dose_mg;y\na;1.250;0.5\n").arguments["dose_mg"] == 1.25


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1,5 2,25", [1.5, 2.25]),
        ("1e-3 .5 inf", [0.001, 0.5, np.inf]),
        ("TRUE false", [1, 0]),
        ("F Nan0 NAM", ["F", "Nan0", "NAM"]),
        ("2024-02-29", [datetime.date(2024, 2, 29)]),
    ],
)
def test_a_lone_column(read, cells, expected):
    assert read("\n".join(["y", *cells.split()]), single).arguments["y"].tolist() == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [("10 2", [10, 2]), ("0.5 1.0", [0.5, 1.0]), ("1.1 1.10", ["1.1", "1.10"]), ("1 NA", ["1", "NA"])],
)
def test_labels_become_numbers_only_if_they_keep_their_names(read, cells, expected):
    dataset = read("site,dose_mg,y\n" + "".join(f"{cell},1,2\n" for cell in cells.split()), by="Site")
    assert dataset.arguments["site"].tolist() == expected
    assert list(dataset.groups) == sorted(expected)


@pytest.mark.parametrize("word", ["NA", " na ", "N/A", "#N/A", "<NA>", "NaN", "NULL", "None", "\uff2e\uff21"])
@pytest.mark.parametrize(
    ("function", "options"),
    [(trial, {}), (single, {"columns": ["y=site"]}), (single, {"by": "site"})],
    ids=["groups", "text", "by"],
)
def test_a_word_for_missing_among_labels_is_refused_unless_it_is_declared_a_name(
    read, word, function, options
):
    content = f"site,dose_mg,y\nmale,1,2\n\n{word},1,{word}\n"
    with pytest.raises(fm.ModelError, match=r"column 'site', row 4 holds .*--labels 'site'"):
        read(content, function, labels=[], **options)
    dataset = read(content, function, labels=["site"], **options)
    labels = dataset.groups or next(iter(dataset.arguments.values()))
    assert set(labels) == {"male", word.strip()}


def test_guesses_are_said(read):
    @fm.model
    def optional(y, scale=2): ...

    assert (
        "row 2 holds 'North' and column 'site', row 3"
        in read("site,dose_mg,y\nNorth,1,2\nnorth,1,2").notes[0]
    )
    default, padded = read("y\n01\n", optional).notes
    assert "'scale', so that argument keeps its default" in default and "'01', read as a number" in padded
    assert "row 2 holds '5%', so it is read as text" in read("y\n5%\n7.5%\n", single).notes[0]
    assert "two labels" in read("y\nA\n\N{FULLWIDTH LATIN CAPITAL LETTER A}\n", single).notes[0]
    assert not read(CLEAN).notes


def test_excel(read, tmp_path):
    path, name = tmp_path / "data.xlsx", "data.xlsx"
    save_workbook(path, notes=[["Read me"]], data=[["A title"], [], *([None, *row] for row in ROWS)])
    check(read(None, name=name))
    save_workbook(path, first=ROWS, second=[*ROWS, ["a", 4, "#DIV/0!"]])
    check(read(None, name=name, sheet="first"))
    with pytest.raises(fm.ModelError, match="the sheets first, second each have"):
        read(None, name=name)
    with pytest.raises(fm.ModelError, match="column 'y', row 5 holds '#DIV/0!'"):
        read(None, name=name, sheet="second")


def test_a_formula_without_a_value_is_not_missing_data(read, tmp_path):
    save_workbook(tmp_path / "data.xlsx", data=[*ROWS, ["a", 4, "=B5*2"]])
    with pytest.raises(fm.ModelError, match=r"column 'y', row 5 holds '=B5\*2'"):
        read(None, name="data.xlsx")


def test_parquet_without_pyarrow_names_the_command(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(fm.ModelError, match="pip install pyarrow"):
        read(CLEAN, name="data.parquet")


def test_parquet(read, tmp_path):
    pd.DataFrame(EXPECTED).astype({"site": "category"}).to_parquet(tmp_path / "data.parquet")
    check(read(None, name="data.parquet"))


def test_json_in_the_layout_of_stan(read):
    @fm.model
    def regression(N, X, y, n=5): ...

    check(read(json.dumps(EXPECTED), name="data.json"))
    dataset = read('{"N": 2, "X": [[1, 2], [3, 4.5]], "y": ["Inf", null], "z": {}}', regression, "data.json")
    arguments = dataset.model(regression).arguments
    np.testing.assert_equal(arguments, {"N": 2, "X": [[1, 2], [3, 4.5]], "y": [np.inf, np.nan], "n": 5})
    assert type(arguments["N"]) is int


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"y": [1,\n2,]}', "line 2, column"),
        ("a.json", '[{"y": 1}]', "Stan's layout"),
        ("a.json", '{"y": [[1], [2, 3]]}', "rectangular"),
        ("a.json", '{"y": 1, "y": 2}', "given twice"),
        ("a.json", '{"y": [1, "x"]}', "'y'[1] holds 'x'"),
        ("a.xlsx", CLEAN, "not an Excel workbook"),
        ("a.parquet", CLEAN, "not a Parquet file"),
        ("a.xls", CLEAN, "save it as .csv"),
    ],
)
def test_a_file_that_is_not_in_its_format(read, name, content, message):
    with pytest.raises(fm.ModelError, match=re.escape(message)):
        read(content, single, name)
