"""The repair of an output count that leaves out the reasoning, in Chat and in Responses.

OpenAI counts reasoning tokens within the output, and so does `Usage`. xAI counts them beside it:

    {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 35,
     "completion_tokens_details": {"reasoning_tokens": 20}}

Only the total tells the two apart. Where it shows xAI's way, a decoder adds the reasoning to the
output, which here becomes 25.
"""


def omits_reasoning(total: int | None, given: int, made: int, reasoning: int | None) -> bool:
    """Whether the total exceeds the input (`given`) and output (`made`) by just the reasoning."""
    return bool(total and reasoning and total - given - made == reasoning)
