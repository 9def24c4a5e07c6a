import re
from pathlib import Path

TESTS = Path(__file__).parents[1]


def test_every_test_that_the_page_cites_exists():
    cited = set(re.findall(r"`(test_\w+)`", (TESTS.parent / "docs/guarantees.md").read_text(encoding="utf-8")))
    sources = "".join(path.read_text(encoding="utf-8") for path in TESTS.rglob("test_*.py"))
    assert cited and cited - set(re.findall(r"def (test_\w+)", sources)) == set()
