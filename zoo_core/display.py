"""How results look in a notebook or a spreadsheet."""

from collections.abc import Mapping
from html import escape
from typing import Any

_LEFT = 'style="text-align:left"'
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def never_formula(value: Any) -> Any:
    """A cell for a CSV file. A leading apostrophe stops a spreadsheet from running text as a formula."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value


def html_table(title: str, rows: Mapping[str, Any]) -> str:
    """Rows whose value is None are left out."""
    cells = [
        f"<tr><th {_LEFT}>{escape(name)}</th><td {_LEFT}>{escape(_text(value))}</td></tr>"
        for name, value in rows.items()
        if value is not None
    ]
    return f"<table><caption {_LEFT}><b>{escape(title)}</b></caption>{''.join(cells)}</table>"


def _text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:,.6g}"
