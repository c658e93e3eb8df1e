"""The manual's Python blocks run, and its links and API names exist."""

import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_python_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8").lower(), re.M)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_python_blocks(page)], ids=lambda page: page.name
)
@pytest.mark.usefixtures("use_kernels")
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in find_python_blocks(page):
        namespace = {}
        exec(block, namespace)
    if page.name == "README.md":
        assert namespace["reward"] == 2, "the arm's tip should be on the target for both control steps"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_anchors_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            assert anchor in find_anchors(path)


def test_documented_api_names_exist():
    rows = re.findall(r"^\| `([\w.]+)` \| (.*?) \|", (ROOT / "docs/api.md").read_text(encoding="utf-8"), re.M)
    assert len(rows) > 20
    for module, names in rows:
        assert set(re.findall(r"\w+", names)) <= set(dir(import_module(module)))
