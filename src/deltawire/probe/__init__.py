"""Tell whether an endpoint really works for agents, beyond HTTP 200."""

from deltawire._base.errors import EndpointError
from deltawire.probe._findings import Finding, Report, Verdict
from deltawire.probe._render import as_markdown, as_table
from deltawire.probe._run import CHECKS, probe
from deltawire.probe._target import Target

__all__ = [
    "CHECKS",
    "EndpointError",
    "Finding",
    "Report",
    "Target",
    "Verdict",
    "as_markdown",
    "as_table",
    "probe",
]
