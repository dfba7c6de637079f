"""The two ways in which a conversion fails."""

from deltawire._errors import DeltawireError
from deltawire._losses import Loss

NOT_ALLOWABLE = (
    "This cannot be allowed: its only or forced tool is hosted, "
    "and the model would make up that tool's results"
)


class MalformedRequest(DeltawireError, ValueError):
    """The body is not a request in its protocol. The message never quotes its content."""

    def __init__(self, path: str, expected: str, found: str) -> None:
        super().__init__(path, expected, found)
        self.path = path
        self.expected = expected
        self.found = found

    def __str__(self) -> str:
        return f"malformed request at {self.path}: expected {self.expected}, found {self.found}"


class Unsupported(DeltawireError):
    """The target cannot be asked the same thing. `causes` holds every reason, as a `Loss`.

    `allowable` is false if no `allow=` would let the request through.
    """

    def __init__(self, target: str, causes: list[Loss], allowable: bool = True) -> None:
        super().__init__(target, causes, allowable)
        self.allowable = allowable
        self.target = target
        self.causes = causes

    @property
    def codes(self) -> list[str]:
        """What to pass as `allow=` to convert the request anyway."""
        return sorted({cause.code for cause in self.causes})

    def __str__(self) -> str:
        causes = "; ".join(map(str, self.causes))
        advice = f"To convert it anyway, allow {', '.join(self.codes)}"
        advice = advice if self.allowable else NOT_ALLOWABLE
        return f"cannot convert the request to {self.target}: {causes}. {advice}"
