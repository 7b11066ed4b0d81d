"""Plain columns, which neither wrap nor get cut, so that `awk` and `grep` can read them."""

from collections.abc import Collection, Sequence

from gateway.cli.terminal import printable


def print_table(rows: Sequence[Sequence[object]], *, right: Collection[int] = ()) -> None:
    """`right` has the numbers of the columns that are aligned to the right."""
    texts = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for row in texts:
        cells = [
            cell.rjust(widths[column]) if column in right else cell.ljust(widths[column])
            for column, cell in enumerate(row)
        ]
        print("  ".join(cells).rstrip())


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.2f} GB"


def readable_size(size: float) -> str:
    if size >= 1e9:
        return gigabytes(size)
    for unit, factor in (("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size:.0f} B"
