"""The file that --glossary names: JSON as /translate takes it, a table, or a term on each line."""

import csv
import json
import re
from pathlib import Path

from gateway.cli.usage_error import UsageError
from gateway.dialects.shared.glossary import parse_glossary
from gateway.text import read_text


def read_glossary(path: Path) -> dict[str, str]:
    text = read_text(path)
    suffix = path.suffix.lower()
    try:
        if suffix == ".json" or re.match(r'\s*[{\[]\s*"', text):
            return parse_glossary(json.loads(text))
        return _from_rows(_rows(text.splitlines(), is_csv=suffix == ".csv"))
    except (ValueError, RecursionError, csv.Error) as fault:
        raise UsageError(f"--glossary: {path}: {fault}.") from fault


def _rows(lines: list[str], *, is_csv: bool) -> list[list[str]]:
    if not is_csv:
        return [line.split("\t" if "\t" in line else "=") for line in lines]
    # Spreadsheets write semicolons where the comma is the decimal sign.
    delimiter = max(",;\t", key=lambda each: sum(each in line for line in lines))
    return list(csv.reader(lines, delimiter=delimiter))


def _from_rows(rows: list[list[str]]) -> dict[str, str]:
    glossary: dict[str, str] = {}
    for number, row in enumerate(rows, 1):
        term, rendering, *rest = (cell.strip() for cell in (*row, "", ""))
        if any(rest):
            raise ValueError(f"line {number} has more than a term and its rendering")
        if not term and not rendering:
            continue
        try:
            entry = parse_glossary({term: rendering or None})
        except ValueError as fault:
            raise ValueError(f"line {number}: {fault}") from fault
        if glossary.setdefault(term, entry[term]) != entry[term]:
            raise ValueError(f"line {number} gives its term a second rendering")
    return glossary
