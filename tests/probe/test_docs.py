from deltawire.probe import CHECKS, Verdict
from tests.support import ROOT


def test_every_check_and_verdict_is_documented():
    page = (ROOT / "docs" / "probe.md").read_text()
    assert [name for name in (*CHECKS, *Verdict) if f"| `{name}` |" not in page] == []
