"""The manual's Python examples run, and its links lead somewhere. Its Rust examples are doc tests."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# A block that imports nothing is a list of signatures. The pages left out have tests of their own.
EXAMPLES = [
    pytest.param(code, id=f"{page.relative_to(ROOT)}-{nth}")
    for page in PAGES
    if page.name not in ("onnx.md", "transformers.md", "yolo.md")
    for nth, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    if "import " in code
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example_runs(code):
    exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
