"""What differs between the generations of Gemini, which only a model's name tells.

    gemini-2.0-flash     no thinking
    gemini-2.5-pro       a budget of 128 to 32768, and so no way to switch thinking off
    gemini-3-flash       a level, media inside a function's result, and a JSON format beside tools

A level gets 400 before Gemini 3, while later models still take a budget. So a name that shows no
generation gets a budget. The numbers are from ai.google.dev/gemini-api/docs/thinking and /openai.
"""

import re
from typing import NamedTuple

# The budget for each effort, as Google's own Chat endpoint has it.
BUDGETS = {"none": 0, "minimal": 1024, "low": 1024, "medium": 8192, "high": 24576}


class Generation(NamedTuple):
    """What one model takes. The defaults are for a name that says nothing."""

    thinks: bool = True
    levels: tuple[str, ...] = ()  # none if it is to get a budget
    least_budget: int = 1
    most_budget: int = 24576
    can_stop_thinking: bool = True
    takes_result_media: bool = True
    takes_json_with_tools: bool = True


def generation_of(model: str | None) -> Generation:
    """Return what a model takes, as far as its name tells."""
    found = re.search(r"gemini-(\d{1,2})(?:\.(\d))?\b(.*)", model or "")
    if not found:
        # Every Pro model that an alias can stand for must think.
        is_pro = "gemini-pro-latest" in (model or "")
        return Generation(True, (), 128, 32768, False) if is_pro else Generation()
    version, is_pro = (int(found[1]), int(found[2] or 0)), "pro" in found[3]
    if version < (2, 5):
        return Generation(thinks=False, takes_result_media=False, takes_json_with_tools=False)
    least, most = (128, 32768) if is_pro else (512 if "lite" in found[3] else 1, 24576)
    if version < (3, 0):
        return Generation(True, (), least, most, not is_pro, False, False)
    levels = ("low", "high") if version == (3, 0) else ("low", "medium", "high")
    return Generation(
        True, levels if is_pro else ("minimal", "low", "medium", "high"), least, most, False
    )
