"""Read and edit CSV and TSV files. Cells that are not edited keep their exact text."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, override

from topcap_engine.common.errors import InvalidFileError
from topcap_engine.common.plurals import format_count
from topcap_formats.tables.base import (
    NEW_HEADER,
    CellValue,
    GridTable,
    Record,
    TableOptions,
    decode_table,
)
from topcap_formats.tables.cells import format_cell, is_photo_cell
from topcap_formats.tables.columns import (
    HEADER_SEARCH_ROW_COUNT,
    SAMPLE_ROW_COUNT,
    Columns,
    find_first_data_row,
    find_header,
    infer_columns,
)

SEPARATORS = "\t|;,"  # in order of precedence

_UNQUOTED_SEPARATORS = "\t|"  # files with these are often written with no quoting
_EXCEL_ENCODING = "utf-8-sig"  # Excel needs the byte order mark to detect UTF-8
_FORMULA_PREFIXES = ("=", "+", "-", "@")
_TEXT_ESCAPE = "'"
_LINE_PATTERN = re.compile(r"([^\r\n]*)(\r\n|\r|\n|)")
_QUOTED_FIELD_PATTERN = re.compile(r' *"((?:[^"]++|"")*+)" *')
_DECIMAL_POINT_PATTERN = re.compile(r"\d+\.\d+")


class _Line(NamedTuple):
    """A row's one-based line number, its fields as they are written, and its line terminator."""

    number: int
    fields: list[str]
    terminator: str


class DelimitedTable(GridTable):
    """A table whose cells are separated by tabs, pipes, semicolons or commas."""

    def __init__(self, file: Path, content: bytes, options: TableOptions) -> None:
        super().__init__(file)
        if not content:
            separator = "\t" if file.suffix.lower() == ".tsv" else ","
            content = f"{separator.join(NEW_HEADER)}\r\n".encode(_EXCEL_ENCODING)
        self._text, encoding = decode_table(content, file)
        self._encoding = (
            "ascii" if self._text.isascii() and len(self._text) == len(content) else encoding
        )
        self._separator, data_start, self._columns = self._detect_layout(options)
        self._lines = list(self._iter_lines(self._separator, self._columns))
        header_number = self._lines[data_start - 1].number if data_start else 0
        self._header = Record(header_number, self._columns.names, self._columns)
        self._last_row_number = self._lines[-1].number
        self._read_records(self._lines[data_start:], has_header=bool(data_start))

    @override
    def serialize(self) -> bytes:
        terminator = self._lines[0].terminator or "\n"
        width = len(self._header.cells)
        new_numbers = range(self._lines[-1].number + 1, self._last_row_number + 1)
        new_lines = [_Line(number, [""] * width, terminator) for number in new_numbers]
        decimal_mark = self._detect_decimal_mark()
        parts = []
        for number, fields, line_terminator in (*self._lines, *new_lines):
            if edits := self._edits.get(("", number)):
                fields = fields + [""] * (max(edits) + 1 - len(fields))
                for index, value in edits.items():
                    fields[index] = self._format_field(index, value, decimal_mark)
            parts += [self._separator.join(fields), line_terminator or terminator * bool(new_lines)]
        return self._encode_text("".join(parts))

    @override
    def _decode_caption(self, text: str) -> str:
        unescaped = text.removeprefix(_TEXT_ESCAPE)
        return unescaped if unescaped.startswith(_FORMULA_PREFIXES) else text

    def _detect_layout(self, options: TableOptions) -> tuple[str, int, Columns]:
        """Return the separator, the index of the first row of data, and the columns."""
        row_count = HEADER_SEARCH_ROW_COUNT + SAMPLE_ROW_COUNT
        rows_by_separator = {
            separator: [
                list(map(_unquote_field, line.fields))
                for line in islice(self._iter_lines(separator), row_count)
            ]
            for separator in SEPARATORS
        }
        for separator, rows in rows_by_separator.items():
            if header := find_header(rows, options.selection, self.file):
                return separator, header[0] + 1, header[1]

        def rank_separator(separator: str) -> tuple[int, int]:
            """Prefer the leftmost separator of the first line of data, or else the commonest."""
            rows = rows_by_separator[separator]
            row_index = find_first_data_row(rows)
            if row_index is None:
                return row_count, -max(map(len, rows), default=0)
            return row_index, len(rows[row_index][0])

        separator = min(SEPARATORS, key=rank_separator)
        data_start, columns = infer_columns(
            rows_by_separator[separator], options.selection, self.file, is_named=options.is_named
        )
        return separator, data_start, columns

    def _iter_lines(self, separator: str, columns: Columns | None = None) -> Iterator[_Line]:
        """Split the text into rows. A quote that does not enclose a whole field is a character.

        With `columns`, a quoted field that would swallow other rows is detected.
        """
        text, position, number = self._text, 0, 1
        field_pattern = _compile_field_pattern(separator)
        while position < len(text):
            line = _match(_LINE_PATTERN, text, position)
            fields, end, line_count = line[1].split(separator), line.end(1), 1
            if '"' in line[1]:
                fields, end = _split_fields(field_pattern, text, position, len(text))
            if end > line.end(1):
                lines = re.split(r"\r\n|\r|\n", text[position:end])
                if columns and _has_merged_rows(lines, separator, columns):
                    fields, end = _split_fields(field_pattern, text, *line.span(1))
                else:
                    line, line_count = _match(_LINE_PATTERN, text, end), len(lines)
            yield _Line(number, fields, line[2])
            position, number = line.end(), number + line_count

    def _read_records(self, lines: list[_Line], *, has_header: bool) -> None:
        lines = [line for line in lines if "".join(line.fields).strip(' "')]
        width = len(self._header.cells) if has_header or not lines else len(lines[0].fields)
        width = max(width, self._columns.photo_index + 1, *self._columns.caption_indices)
        is_width_uniform = len({len(line.fields) for line in lines}) == 1
        last_index = max(
            (i for i, name in enumerate(self._header.cells) if name), default=width - 1
        )
        is_caption_last = self._columns.caption_indices == (last_index,)
        for line in lines:
            cells = [self._parse_field(f, line.number) if '"' in f else f for f in line.fields]
            if is_caption_last and len(cells) > last_index + 1:
                self._join_caption_fields(line, cells, width)
            elif len(cells) > width and not self._has_only_padding(cells, width, is_width_uniform):
                raise InvalidFileError(
                    f"{self.file}, line {line.number}: {len(cells)} cells under "
                    f"{format_count(width, 'column')}. "
                    f"Quote each caption that contains {self._separator!r}."
                )
            self.records.append(Record(line.number, cells, self._columns))

    def _parse_field(self, field: str, line_number: int) -> str:
        """Return the text of a field that contains a quote."""
        is_unclosed = field.count('"') == 1 and field.lstrip().startswith('"')
        if is_unclosed and self._separator not in _UNQUOTED_SEPARATORS:
            raise InvalidFileError(f"{self.file}, line {line_number}: a quote is not closed.")
        return _unquote_field(field)

    def _join_caption_fields(self, line: _Line, cells: list[str], width: int) -> None:
        """Rejoin a caption in the last column that unquoted separators have split."""
        (index,) = self._columns.caption_indices
        end = max((i + 1 for i, cell in enumerate(cells) if cell.strip()), default=0)
        # Within the header's width, a spreadsheet has saved the parts, or a note in another column.
        if end > index + 1 and (end > width or cells[index + 1].startswith(" ")):
            line.fields[index:end] = [self._separator.join(line.fields[index:end])]
            cells[index:end] = [self._separator.join(cells[index:end])]

    def _has_only_padding(self, cells: list[str], width: int, is_width_uniform: bool) -> bool:
        """Return whether the extra cells are trailing separators, and do not shift a caption."""
        following = cells[max(self._columns.caption_indices) + 1 : width]
        is_shifted = any(following) and (not is_width_uniform or following[0].startswith(" "))
        return not (is_shifted or any(map(str.strip, cells[width:])))

    def _detect_decimal_mark(self) -> str:
        """Return "," for a semicolon-separated file, unless its numbers have a point."""
        cells = (format_cell(cell) for record in self.records for cell in record.cells)
        has_comma = self._separator == ";" and not any(map(_DECIMAL_POINT_PATTERN.fullmatch, cells))
        return "," if has_comma else "."

    def _format_field(self, index: int, value: CellValue, decimal_mark: str) -> str:
        text = format_cell(value)
        if isinstance(value, float):
            text = text.replace(".", decimal_mark)
        elif text.startswith(_FORMULA_PREFIXES):  # "./" does not change which file a path names
            text = ("./" if index == self._columns.photo_index else _TEXT_ESCAPE) + text
        if any(character in text for character in f'{self._separator}"\r\n'):
            return '"' + text.replace('"', '""') + '"'
        return text

    def _encode_text(self, text: str) -> bytes:
        """Encode in the file's encoding, or as Excel's UTF-8 if that lacks a new character."""
        try:
            return text.encode(self._encoding)
        except UnicodeEncodeError:
            return text.encode(_EXCEL_ENCODING)


def _compile_field_pattern(separator: str) -> re.Pattern[str]:
    end = rf"{re.escape(separator)}\r\n"
    # As in `"Big Ben, London" at night`.
    partly_quoted = "" if separator in _UNQUOTED_SEPARATORS else r'(?: *"[^"\r\n]*+")?'
    field = rf"{_QUOTED_FIELD_PATTERN.pattern}(?![^{end}])|{partly_quoted}[^{end}]*+"
    return re.compile(rf"(?P<field>{field})(?P<separator>{re.escape(separator)})?")


def _split_fields(
    field_pattern: re.Pattern[str], text: str, start: int, end: int
) -> tuple[list[str], int]:
    """Return the fields of the row at `start`, and the position of its terminator."""
    fields = []
    for match in field_pattern.finditer(text, start, end):
        fields.append(match["field"])
        if not match["separator"]:
            break
    return fields, match.end()


def _has_merged_rows(lines: list[str], separator: str, columns: Columns) -> bool:
    """Return whether the lines of one row are separate rows, joined by two unrelated quotes."""
    rows = [line.split(separator) for line in lines]
    photo_cells = [
        row[columns.photo_index].strip() for row in rows if columns.photo_index < len(row)
    ]
    if photo_count := sum(map(is_photo_cell, photo_cells)):
        return photo_count > 1 and sum(len(row) > 1 for row in rows) > 1
    return separator in _UNQUOTED_SEPARATORS and {len(row) for row in rows} == {len(columns.names)}


def _unquote_field(field: str) -> str:
    match = _QUOTED_FIELD_PATTERN.fullmatch(field)
    return match[1].replace('""', '"') if match else field


def _match(pattern: re.Pattern[str], text: str, *span: int) -> re.Match[str]:
    """Match a pattern that also matches the empty string."""
    match = pattern.match(text, *span)
    assert match
    return match
