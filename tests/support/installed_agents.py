"""Where npm puts the real Claude Code and Codex, and the settings that keep Codex offline."""

from tests.support import ROOT

BIN = ROOT / "tests" / "interop" / "node_modules" / ".bin"
CODEX_OFFLINE = """\
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {plugins=false, apps=false, daemon_auto_start=false, unbounded_connection_retries=false}
"""
