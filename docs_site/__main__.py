"""`python -m docs_site [FOLDER]` builds the site in FOLDER/site."""

import shlex
import sys
from pathlib import Path

from docs_site.building import build

if __name__ == "__main__":
    root = Path(__file__).parents[1]
    out = Path(sys.argv[1]) if sys.argv[1:] else root / "build" / "docs"
    if faults := build(root, out):
        raise SystemExit("\n".join(faults))
    print(f"The manual is in {out / 'site'}. Open its index.html, or serve it so that its search works too:")
    print(f"  python3 -m http.server --bind 127.0.0.1 --directory {shlex.quote(str(out / 'site'))}")
