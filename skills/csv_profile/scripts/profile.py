"""Prints a line for each column of the table that is its input."""

import csv
import io
import math
import statistics
from collections import Counter

inputs: dict[str, str]


def number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan


def describe(cells: list[str]) -> str:
    filled = [cell for cell in cells if cell]
    numbers = [value for value in map(number, filled) if math.isfinite(value)]
    gaps = f"{len(cells) - len(filled)} empty"
    if 2 * len(numbers) > len(filled):
        odd = f", {len(filled) - len(numbers)} not numbers" if len(numbers) < len(filled) else ""
        middle = f"mean {statistics.fmean(numbers):.6g}, median {statistics.median(numbers):.12g}"
        return f"numbers from {min(numbers):.12g} to {max(numbers):.12g}, {middle}, {gaps}{odd}"
    counts = Counter(filled)
    common = ", ".join(f"{cell[:40]} ({count})" for cell, count in counts.most_common(3))
    return f"text, {len(counts)} distinct, {gaps}; commonest: {common or 'none'}"


def profile(text: str) -> str:
    csv.field_size_limit(len(text) + 1)
    delimiter = max(",;\t|", key=text.strip().partition("\n")[0].count)
    rows = [row for row in csv.reader(io.StringIO(text), delimiter=delimiter) if any(row)]
    if not rows:
        return "The file is empty."
    head, body = rows[0], rows[1:]
    lines = [f"{len(body)} rows, {len(head)} columns"]
    for at, name in enumerate(head):
        lines.append(f"- {name.strip()}: {describe([row[at].strip() if at < len(row) else '' for row in body])}")
    if ragged := sum(len(row) != len(head) for row in body):
        lines.append(f"{ragged} rows do not have {len(head)} cells.")
    return "\n".join(lines)


print(profile(inputs["text"]))  # noqa: F821
