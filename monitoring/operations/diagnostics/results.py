from typing import Literal, NamedTuple

# A problem loses data; a warning does not.
type Severity = Literal["ok", "warning", "problem"]


class DiagnosticResult(NamedTuple):
    stage: str
    state: Severity
    text: str
    recommendation: str = ""
