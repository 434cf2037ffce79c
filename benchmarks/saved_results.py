"""The files in results/, which hold one line for each row of a table."""

import json
from pathlib import Path
from typing import Any

import filelock

FOLDER = Path(__file__).parent / "results"


def load_results(table: str) -> dict[str, Any]:
    path = FOLDER / f"{table}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def save_result(table: str, row: str, value: Any) -> None:
    with filelock.FileLock(FOLDER / ".lock"):
        lines = [f"  {json.dumps(key)}: {json.dumps(own)}" for key, own in (load_results(table) | {row: value}).items()]
        (FOLDER / f"{table}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
