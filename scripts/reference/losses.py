"""losses.md: the codes in `LOSS_RULES`."""

from collections.abc import Iterator

from deltawire._base.losses import IF_ALLOWED, LOSS_RULES

from .markdown import sentence, table

TITLE = "Loss codes"
CONTENTS = "Each thing that a translation can drop or change, and whether it refuses the request"


def page() -> Iterator[str]:
    yield (
        "Whatever a translation drops, changes or has to supply is reported as a "
        "[`Loss`](api.md#loss) with one of these codes."
    )
    yield "## Unsupported requests"
    yield "A request with one of these is refused, unless `allow` names the code."
    rows = [(f"`{c}`", LOSS_RULES[c].meaning, sentence(then)) for c, then in IF_ALLOWED.items()]
    yield table(("Code", "Cause", "When allowed"), rows)
    yield "## Losses in requests"
    yield "These leave a request's meaning intact, so it is sent and the loss is reported."
    yield _reported("request", "resend")
    yield "## Losses in replies"
    yield "A reply has been paid for by the time that these are known, so they are only reported."
    yield _reported("reply")


def _reported(*stages: str) -> str:
    rows = [
        (f"`{code}`", rule.meaning)
        for code, rule in LOSS_RULES.items()
        if code not in IF_ALLOWED and set(stages) & set(rule.stages)
    ]
    return table(("Code", "Meaning"), rows)
