"""How results look in a notebook."""

from collections.abc import Mapping
from html import escape
from typing import Any

_LEFT = 'style="text-align:left"'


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
