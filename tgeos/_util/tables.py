"""Tables as people save them, and as spreadsheets open them."""

import codecs
import csv
import gzip
import io
import re
from collections.abc import Callable, Collection
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import charset_normalizer
import numpy as np
import openpyxl
import pandas as pd

from tgeos._util.storage import PathLike, atomic

_HEADER_WITHIN = 50  # rows
_ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]  # what spreadsheets write
_CHINESE_WORD = re.compile("[\u4e00-\u9fff]{2}(?![a-z])")
# Greek letters, ℃ and full-width signs, whose bytes in GBK make no sense in Windows-1252.
_CHINESE_SIGN = re.compile("[\u0391-\u03c9\u2103\uff01-\uff5e]")


def read_table(
    path: PathLike | pd.DataFrame,
    known: Collection[str] | re.Pattern,
    max_megabytes: float,
    max_rows: float = np.inf,
    sheet_column: str | None = None,
    compact: bool = False,
) -> pd.DataFrame:
    """Read a CSV or Excel table as stripped text, indexed by line, with lower-case column names.

    The header is the row that holds most of the `known` names. `attrs` has the `title` rows above
    it, and the `headings` as typed. Several sheets are joined, and give their names to
    `sheet_column` if they lack it. With `compact`, columns may be categories, to save memory.
    """
    is_known = known.fullmatch if isinstance(known, re.Pattern) else known.__contains__

    def matches(row: Collection[str]) -> int:
        return sum(bool(is_known(cell.strip().lower())) for cell in row)

    if isinstance(path, pd.DataFrame):
        text = path.to_csv(index=any(path.index.names)).encode()
        path, sheets = "The table", {"": _csv(text, "The table", matches)}
    else:
        sheets = _sheets(Path(path).expanduser(), max_megabytes * 1e6, max_rows, matches)
    scores = {n: [*map(matches, s[:_HEADER_WITHIN].to_numpy()), 0] for n, s in sheets.items()}
    tables, needed = {}, 1 + (max(map(max, scores.values())) > 1)
    for name, cells in sheets.items():
        found, where = scores[name], f"{path}, sheet {name}" if len(sheets) > 1 else path
        if max(found) >= needed:
            tables[name] = _below_header(cells, found.index(max(found)), where)
        elif len(sheets) == 1 or cells.stack().str.fullmatch(r"[\d.]+").any():  # not just remarks
            examples = "" if isinstance(known, re.Pattern) else f" such as {', '.join(known)}"
            raise ValueError(f"{where} has no header row; expected column names{examples}.")
    tables = {name: table for name, table in tables.items() if len(table)} or tables
    if not tables:
        raise ValueError(f"{path} has no header row in any sheet.")
    if len(tables) > 1 or not compact:
        tables = {name: table.astype(str) for name, table in tables.items()}
    if len(tables) == 1:
        return tables.popitem()[1]
    for name, table in tables.items():
        table.index = table.index.astype(str) + f" of sheet {name}"
        if sheet_column and sheet_column not in table:
            table[sheet_column] = name
    joined = pd.concat(tables.values()).fillna("")
    joined.attrs = {"title": [], "headings": {}}
    for table in tables.values():
        joined.attrs["headings"] |= table.attrs["headings"]
    return joined


def _sheets(path: Path, max_bytes: float, max_rows: float, matches: Callable) -> dict:
    """Every cell as text, by sheet."""
    if not path.is_file():
        raise ValueError(f"There is no table {path}.")
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            raw = file.read(int(max_bytes) + 1)
        is_excel, rows = raw.startswith(b"PK\3\4"), max(raw.count(b"\n"), raw.count(b"\r"))
        size = sum(f.file_size for f in ZipFile(path).filelist) / 20 if is_excel else 0
        if max(size, len(raw)) > max_bytes:
            raise ValueError(f"{path} is larger than the limit of {max_bytes / 1e6:g} MB.")
        if is_excel:
            with ZipFile(path) as book:
                rows = sum(book.read(name).count(b"</row>") for name in book.namelist())
        if rows > max_rows + _HEADER_WITHIN:
            raise ValueError(f"{path} has {rows:,} rows; the limit is {max_rows:,}.")
        return _excel(raw, path) if is_excel else {"": _csv(raw, path, matches)}
    except (BadZipFile, csv.Error, EOFError, KeyError, OSError, SyntaxError) as error:
        raise ValueError(f"Cannot read {path} ({error}). Save it as CSV or .xlsx.") from error


def _telling(raw: bytes) -> bytes:
    """Enough of `raw` to tell its encoding by, since decoding all of it doubles its memory."""
    try:
        is_text = all("\0" not in line for line in codecs.iterdecode(io.BytesIO(raw), "utf_8"))
    except UnicodeDecodeError:
        return raw
    return raw[: 2**21].decode(errors="ignore").encode() if is_text else raw


def _decoded(raw: bytes, path: PathLike) -> charset_normalizer.CharsetMatch:
    matches = charset_normalizer.from_bytes(raw, cp_isolation=_ENCODINGS, threshold=np.inf)
    readings = {match.encoding: match for match in matches}
    best = readings.get("utf_8", matches.best())
    if best is None or "\0" in str(best):
        raise ValueError(f"{path} is not a table of text. Save it as UTF-8 CSV or .xlsx.")
    both = [readings.get("gb18030"), readings.get("cp1252")]
    if both[0] and best in both and _CHINESE_SIGN.search(str(both[0])):
        return both[0]
    # Two bytes that start with an accented letter are a Chinese character too.
    if all(both) and best in both and (best is both[0]) != bool(_CHINESE_WORD.search(str(both[0]))):
        lines = enumerate(zip(*(str(text).splitlines() for text in both), strict=False), 1)
        line, (chinese, western) = next(item for item in lines if len(set(item[1])) > 1)
        raise ValueError(
            f"{path}, line {line}: the encoding is ambiguous. It reads {chinese[:200]!r} as GBK "
            f"and {western[:200]!r} as Windows-1252. Save the table as UTF-8 CSV or .xlsx."
        )
    return best


def _csv(raw: bytes, path: PathLike, matches: Callable) -> pd.DataFrame:
    found = _decoded(_telling(raw), path)
    top = str(found)[: 2**21].splitlines()[:_HEADER_WITHIN] or [""]
    rows = {s: [next(csv.reader([line], delimiter=s)) for line in top] for s in ",;\t|"}
    sep = max(rows, key=lambda s: max(map(matches, rows[s])))
    width, encoding = max(map(len, rows[sep])), found.encoding
    del found
    try:
        cells = pd.read_csv(
            io.BytesIO(raw), sep=sep, names=range(width + 1), encoding=encoding,
            dtype="category" if width < 100 else str,  # which is slow for many columns
            na_filter=False, skip_blank_lines=False, skipinitialspace=True,
        )  # fmt: skip
    except pd.errors.ParserError as error:
        if row := re.search(r"inside string starting at row (\d+)", str(error)):
            raise ValueError(f"{path}, line {int(row[1]) + 1}: a quote is never closed.") from None
        raise ValueError(f"{path}: {str(error).split('error: ')[-1].strip()}.") from None
    cells.index += 1
    if b'"' in raw:  # a later quote closes it, and the rows between would vanish into one cell
        swallowed = rf"[\r\n](?:[^\r\n]*[{sep}]){{{min(width - 1, 2)}}}"
        if (open_ := cells.apply(lambda c: c.str.contains(swallowed)).any(axis=1)).any():
            raise ValueError(f"{path}, line {open_.idxmax()}: a quote is not closed in its row.")
    return cells


def _excel(raw: bytes, path: Path) -> dict[str, pd.DataFrame]:
    book, sheets = openpyxl.load_workbook(io.BytesIO(raw), data_only=True), {}
    for sheet in openpyxl.load_workbook(io.BytesIO(raw), read_only=True).worksheets:
        sheet.reset_dimensions()  # which may be wrong, or reach a stray format a million rows down
        values, text = book[sheet.title], {(1, 1): ""}
        for cell in (c for row in sheet.iter_rows() for c in row if c.value is not None):
            stored = values.cell(cell.row, cell.column)
            if cell.data_type == "f" and stored.value is None and stored.data_type == "n":
                raise ValueError(
                    f"{path}, cell {cell.coordinate} of sheet {sheet.title}: the formula has no "
                    "stored value. Open the file in a spreadsheet program, and save it."
                )
            text[cell.row, cell.column] = "" if stored.value is None else str(stored.value)
        # A cell merged over several rows holds for each of them; blank would mean something else.
        for block in values.merged_cells.ranges:
            text |= dict.fromkeys(block.left, text.get(block.left[0], ""))
        sheets[sheet.title] = pd.Series(text).unstack(fill_value="")
    return sheets


def _below_header(cells: pd.DataFrame, start: int, where: object) -> pd.DataFrame:
    typed = [" ".join(cell.split()) for cell in cells.iloc[start]]
    names, title = pd.Index(typed).str.lower(), cells.iloc[:start].to_numpy().tolist()
    table = cells.iloc[start + 1 :].apply(_stripped)
    filled = (table != "").to_numpy(bool)
    if (stray := filled[:, names == ""].any(1)).any():
        raise ValueError(
            f"{where}, line {table.index[stray][0]}: a value stands in a column that has no name "
            f"in the header, which is line {cells.index[start]}. Quote a cell that holds commas."
        )
    if len(twice := names[names.duplicated() & (names != "")]):
        raise ValueError(f"{where} has the column {twice[0]!r} twice.")
    table = table.set_axis(names, axis=1).loc[filled.any(1), names != ""].rename_axis("line")
    table.attrs = {"title": title, "headings": dict(zip(names, typed, strict=True))}
    return table


def _stripped(column: pd.Series) -> pd.Series:
    is_category = column.dtype == "category"
    return column.map(str.strip).astype("category") if is_category else column.str.strip()


def numbers(column: pd.Series, path: PathLike, percent: bool = False) -> pd.Series:
    """A column of `read_table` as floats, NaN where blank. Decimal commas are understood, and with
    `percent` so is 70%."""
    text, hundreds, plain = column, np.ones(1), "a number like 1234.5"
    if percent:  # +30% is a change, and must not pass for 0.3
        text, plain = text.str.normalize("NFKC").str.replace("−", "-"), "a number like 1.3 or 130%"
        hundreds = np.where(text.str.endswith("%"), 100, 1)
        text = text.str.replace(r"^([^+].*?) *%$", r"\1", regex=True)
    if (bad := text.str.contains(",", regex=False)).any():
        grouped = text.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}")
        if (bad & ~grouped).any():
            bad = text.str.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}")
            expected = "a decimal comma as in other rows; this point may mark thousands"
        else:
            bad, expected = grouped, "a decimal point, since this comma may mark thousands"
    codes, distinct = pd.factorize(text)  # far fewer than the rows of a station table
    values = pd.to_numeric(distinct.str.replace(",", "."), errors="coerce").to_numpy(float)[codes]
    if not bad.any():
        bad, expected = (column != "") & ~np.isfinite(values), plain
    if bad.any():
        line, cell = next(iter(column[bad].items()))
        raise ValueError(f"{path}, line {line}: {column.name} is {cell!r}; expected {expected}.")
    return pd.Series(values / hundreds, column.index, name=column.name)


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    """Write a CSV file, with a named index as columns, in which no text can run as a formula."""

    def as_text(value: object) -> object:
        is_formula = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r"))
        return f"'{value}" if is_formula else value

    flat = table.reset_index() if any(table.index.names) else table
    with atomic(path) as draft:
        flat.map(as_text).rename(columns=as_text).to_csv(draft, index=False, float_format="%.6g")
