"""Wide tables: a row for each pattern, and a column for each angle or frequency."""

import re
from collections.abc import Sequence

import numpy as np

from hil.common.errors import InputError
from hil.common.headings import column_name
from hil.common.tables import Table

DIRECTION = "beam direction"  # the heading of a column that names beams by their angle

_PREFIX = "(?:az|azimuth|(?:rx_?)?angle|theta|phi|deg)?"
_NAME = re.compile(rf"{_PREFIX}_?\d+(_\d+)?_?(deg|degrees|[kmg]?hz)?")
_KEY = re.compile(r"|.*(pattern|beam|code|config|angle|azimuth|direction|steer|theta).*|id|hex")
_DIRECTION = re.compile(r".*(angle|azimuth|direction|steer|theta|deg).*")
_MIN_COLUMNS = 3


def is_wide(names: Sequence[str]) -> bool:
    """Whether a header names the patterns' column, and then angles or frequencies."""
    others = [name for name in names if not _NAME.fullmatch(name)]
    enough = len(names) - len(others) >= _MIN_COLUMNS
    return enough and names[0] in others and any(map(_KEY.fullmatch, others))


def lengthened(table: Table) -> Table:
    """A row for each reading. An empty cell is a reading that was not taken."""
    wide = np.array([bool(_NAME.fullmatch(name)) for name in table.columns])
    labels = [
        re.sub(rf"^{_PREFIX}[_ =]*", "", heading, flags=re.IGNORECASE)
        for heading, is_reading in zip(table.headings, wide, strict=True)
        if is_reading
    ]
    if len(set(labels)) < len(labels):
        raise InputError(f"{table.path}: two of its columns have the same heading")
    headings = [text for text, skip in zip(table.headings, wide, strict=True) if not skip]
    if len(headings) == 1:
        is_direction = _DIRECTION.fullmatch(column_name(headings[0]))
        headings = [DIRECTION if is_direction else "pattern"]
    headings += ["frequency" if labels[0].lower().endswith("hz") else "angle", "power"]
    readings = table.rows[:, wide]
    row, column = np.nonzero(readings != "")
    rows = np.column_stack(
        [table.rows[:, ~wide][row], np.array(labels, object)[column], readings[row, column]]
    )
    if not len(rows):
        raise InputError(f"{table.path}: it holds no readings")
    unit = table.units.get(table.columns[wide.argmax()], "")
    names = [column_name(heading) for heading in headings]
    return Table(table.path, headings, names, rows, table.lines[row], units={"power": unit})
