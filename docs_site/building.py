"""From a repository to a checked site."""

import shutil
import subprocess
import sys
from pathlib import Path

from docs_site.checks import faults_in_site, pages_not_in_navigation
from docs_site.pages import gather_pages


def build(root: Path, out: Path) -> list[str]:
    """Writes the site to `out/site`, and gives its faults."""
    for stale in ("docs", "site", ".cache"):
        shutil.rmtree(out / stale, ignore_errors=True)
    gather_pages(root, out / "docs")
    shutil.copy(root / "mkdocs.yml", out)
    status = subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=out).returncode
    faults = [*pages_not_in_navigation(root), *faults_in_site(out / "site")]
    return [*faults, "Zensical failed, for the reasons above."] if status else faults
