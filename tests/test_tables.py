import re

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tgeos._util.tables import numbers, read_table, write_table

KNOWN = ["name", "value"]


def read(tmp_path, content, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, KNOWN, **({"max_megabytes": 1} | options))


@pytest.mark.parametrize(
    "text",
    [
        "name,value\na,1.5\nb,\n",
        "\ufeffName,VALUE\r\na,1.5\r\nb,\r\n",
        "name;value\na;1,5\nb;\n",
        "name\tvalue\na\t1.5\nb",
        'My table, 2021\n\n"name", "value",,\n a , 1.5 ,,\n,,,\nb,,,\n\n',
        ',name,value\n,a,"1,5"\n,b,\n',
    ],
)
def test_saved_forms_read_alike(tmp_path, text):
    table = read(tmp_path, text)
    assert table.name.tolist() == ["a", "b"]
    np.testing.assert_array_equal(numbers(table.value, "table"), [1.5, np.nan])


def test_excel_reads_like_csv(tmp_path):
    path = tmp_path / "table.xlsx"
    pd.DataFrame({"Name": ["NA", "007"], "Value": [1.5, None]}).to_excel(
        path, startrow=2, index=False
    )
    table = read_table(path, KNOWN, 1)
    assert table.to_dict("index") == {
        4: {"name": "NA", "value": "1.5"},
        5: {"name": "007", "value": ""},
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row"),
        ("a,b\n1,2\n", "no header row"),
        ("name,value,Value\na,1,2\n", "'value' twice"),
        ("name,value\na,1\nb,1,5\n", "line 3: a value stands in a column that has no name"),
        (bytes(range(256)), "UTF-8"),
    ],
)
def test_bad_tables_name_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_missing_and_oversized_files_are_refused(tmp_path):
    with pytest.raises(ValueError, match="no table"):
        read_table(tmp_path / "absent.csv", KNOWN, 1)
    with pytest.raises(ValueError, match="limit"):
        read(tmp_path, "name,value\na,1\n", max_megabytes=1e-6)


@pytest.mark.parametrize(
    ("cell", "message"), [("ten", "a number"), ("inf", "a number"), ("1,234", "thousands")]
)
def test_doubtful_numbers_name_their_line(tmp_path, cell, message):
    with pytest.raises(ValueError, match=f"line 4.*{message}"):
        numbers(read(tmp_path, f"title\nname;value\na;1\nb;{cell}\n").value, "table")


def test_written_text_is_never_a_formula(tmp_path):
    table = pd.DataFrame({"=x": [-1.5, 2]}, pd.Index(["@sum", "plain"], name="name"))
    write_table(table, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "name,'=x\n'@sum,-1.5\nplain,2\n"


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in (["My plan"], ["species", "factor"], ["SO2", 0.5], [None, 0.8]):
        book.active.append(row)
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("A3:A4")
    book.save(tmp_path / "plan.xlsx")
    table = read_table(tmp_path / "plan.xlsx", ["species", "factor"], 1)
    assert table.to_dict("list") == {"species": ["SO2", "SO2"], "factor": ["0.5", "0.8"]}


def test_a_point_among_decimal_commas_may_mark_thousands(tmp_path):
    with pytest.raises(ValueError, match=r"line 3.*thousands"):
        numbers(read(tmp_path, "name;value\na;950,5\nb;1.200\n").value, "table")
    assert numbers(read(tmp_path, "name;value\na;9.5\nb;1.200\n").value, "").tolist() == [9.5, 1.2]


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("utf-8", "Soë Bévö"),
        ("utf-8", "é"),
        ("utf-8", "O₃ [µg/m³]"),
        ("gbk", "硚口"),
        ("gbk", "河北省"),
        *(("gbk", signs) for signs in ("PM2.5 (μg/m3)", "T (℃)", "O3（ppb）")),
        ("utf-16", "河北省"),
        ("cp1252", "Zürich"),
        ("cp1252", "(µg/m³)"),
    ],
)
def test_the_encodings_that_excel_writes(tmp_path, encoding, name):
    assert read(tmp_path, f"name\tvalue\r\n{name}\t1\r\n".encode(encoding)).name.item() == name


@pytest.mark.parametrize(
    ("encoding", "name", "rows"),
    [
        *(("cp1252", name, 0) for name in ("Köln", "São Paulo", "Großräschen", "µg/m3", "°C")),
        ("gbk", "北京", 1000),
    ],
)
def test_gbk_and_windows_1252_are_never_taken_for_each_other(tmp_path, encoding, name, rows):
    others = "a station in Rome\t1\r\n" * rows
    try:
        table = read(tmp_path, f"name\tvalue\r\n{others}{name}\t1\r\n{others * 2}".encode(encoding))
    except ValueError as error:
        assert re.search(f"line {rows + 2}: the encoding is ambiguous.*{name}.*UTF-8", str(error))
    else:
        assert table.name.iloc[rows] == name


@pytest.mark.parametrize("later", ["b,2,x", 'b,2,"y"'])
def test_an_open_quote_swallows_no_rows(tmp_path, later):
    with pytest.raises(ValueError, match=r"line 3: a quote is .* closed"):
        read(tmp_path, f'name,value,note\nz,0,\na,1,"open\n{later}\nc,3,\n')


def test_a_cell_may_hold_a_line_break(tmp_path):
    table = read(tmp_path, 'name,value,note\na,1,"first,\nsecond"\nb,2,\n')
    assert table.value.tolist() == ["1", "2"]


def workbook(tmp_path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    return tmp_path / "book.xlsx"


def test_every_sheet_with_data_is_read_or_named(tmp_path):
    sheets = {"A": [["value"], [1]], "About": [["Made in spring"]], "B": [["x"], ["Value"], [2]]}
    table = read_table(workbook(tmp_path, **sheets), KNOWN, 1, sheet_column="name")
    assert table.to_dict("index") == {
        "2 of sheet A": {"value": "1", "name": "A"},
        "3 of sheet B": {"value": "2", "name": "B"},
    }
    with pytest.raises(ValueError, match="sheet More has no header"):
        read_table(workbook(tmp_path, **sheets, More=[[3], [4]]), KNOWN, 1)


def test_a_cell_that_cannot_be_read_is_never_blank(tmp_path):
    with pytest.raises(ValueError, match=r"cell A2 of sheet S: the formula has no stored value"):
        read_table(workbook(tmp_path, S=[KNOWN, ["=B9", 1]]), KNOWN, 1)
    assert read_table(workbook(tmp_path, S=[KNOWN, ["#REF!", 1]]), KNOWN, 1).name.item() == "#REF!"


def test_too_many_rows_are_refused_before_they_are_parsed(tmp_path):
    with pytest.raises(ValueError, match="the limit is 10"):
        read(tmp_path, 'name,value\n"' + "a,1\n" * 100, max_rows=10)
    with pytest.raises(ValueError, match="the limit is 10"):
        read_table(workbook(tmp_path, S=[KNOWN, *[["=B9", 1]] * 100]), KNOWN, 1, 10)


def test_a_stray_format_far_from_the_table_is_passed_over(tmp_path):
    book = openpyxl.load_workbook(path := workbook(tmp_path, S=[KNOWN, [], ["a", 0]]))
    book["S"]["XFD90000"].number_format = "0.0"
    book.save(path)
    assert read_table(path, KNOWN, 1).to_dict("index") == {3: {"name": "a", "value": "0"}}
