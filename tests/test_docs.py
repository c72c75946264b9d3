import re
from pathlib import Path

import pytest

from capsbench.runner.rounds import Request, Runner

ROOT = Path(__file__).parents[1]
EXAMPLES = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/studies.md").read_text(), re.DOTALL)
STUDIES = [path.read_text() for path in sorted(ROOT.glob("studies/*.yaml"))]
PAGES = [
    ROOT / "README.md",
    *(p for d in ("docs", "clusters", "reports") for p in ROOT.glob(f"{d}/*.md")),
]


@pytest.mark.parametrize("text", EXAMPLES + STUDIES, ids=lambda text: "")
def test_examples_and_shipped_studies_plan(text, tmp_path):
    (tmp_path / "study.yaml").write_text(text)
    assert Runner(Request.of(tmp_path / "study.yaml", {}, tmp_path)).plan().ready


def test_links_lead_to_files():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\(([^)#]+)", page.read_text())
    ]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []
