"""Programs that follow the released manual keep working.

Each .txt file holds the Python blocks of one page of that manual. They are never edited, except to apply an
upgrade step from CHANGELOG.md.
"""

import importlib
import shutil
import tomllib
from pathlib import Path

import pytest

from tests.scripts import run_script

HERE = Path(__file__).parent


@pytest.mark.parametrize("page", sorted(HERE.glob("*.txt")), ids=lambda page: page.stem)
def test_page_runs(page, tmp_path):
    run_script(Path(shutil.copy(page, tmp_path / f"{page.stem}_md.py")), tmp_path)


def test_the_names_that_it_shows_exist():
    for module, names in tomllib.loads((HERE / "names.toml").read_text()).items():
        assert not [name for name in names.split() if not hasattr(importlib.import_module(module), name)]
