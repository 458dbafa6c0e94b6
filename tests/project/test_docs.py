"""Runs each page's Python blocks as one script.

A block that cannot run here has `<!-- not run: reason -->` on the line before it.
"""

import re
import textwrap

import pytest

from tests.scripts import ROOT, run_script

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"(?P<excuse><!-- not run: \S.*-->\s*)?^ *```python *\n(?P<code>(?s:.*?))^ *```", re.MULTILINE
)


def script_of(text):
    """The code, on the lines where the page has it, so that a traceback's numbers are the page's."""
    script = ""
    for block in BLOCK.finditer(text):
        if not block["excuse"]:
            script += "\n" * (text.count("\n", 0, block.start("code")) - script.count("\n"))
            script += textwrap.dedent(block["code"])
    return script


def test_script_keeps_line_numbers_and_leaves_out_excused_blocks():
    page = "```python\na\n```\n<!-- not run: needs a GPU -->\n```python\nb\n```\n"
    page += "- item\n  ```python\n  c\n  ```\n"
    assert script_of(page + "```sh\nd\n```\n") == "\na" + "\n" * 8 + "c\n"


def test_no_page_has_the_marks_of_a_merge():
    pages = [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]
    assert not [page.name for page in pages if re.search(r"(?m)^(<{7}|>{7}) ", page.read_text("utf-8"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if script_of(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_page_runs(page, tmp_path):
    script = tmp_path / f"{page.stem}_md.py"
    script.write_text(script_of(page.read_text("utf-8")), "utf-8")
    run_script(script, tmp_path)
