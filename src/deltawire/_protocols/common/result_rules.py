"""The profile rules for what may stand in a tool's result, and what may follow it.

A server that reads only a result's text gets the media in a user's message:

    result: "[image 1 follows in the next user message]"
    user:   "[image 1, from the tool results above]", and then the image

One that wants the model to speak after results gets a note before the user's next words.
"""

from deltawire._base.enums import Json
from deltawire._protocols.common.places import Places

AFTER_RESULTS = "[tool results received]"


def attach(part: Json, kind: str, attachments: list[Json], text_type: str = "text") -> str:
    """Add a result's media to the user message after the results, and give the marker it leaves."""
    label = f"{kind} {len(attachments) // 2 + 1}"
    attachments += [{"type": text_type, "text": f"[{label}, from the tool results above]"}, part]
    return f"[{label} follows in the next user message]"


def move_result_media(places: Places) -> None:
    """Move the media of each run of results into a user message after the run."""
    placed: list[Json] = []
    moved: list[Json] = []
    for message in places.messages():
        parts = places.result_parts(message)
        if parts is None and moved:
            placed.append({"role": "user", "content": moved})
            moved = []
        for part in parts or ():
            if part.get("type") in places.media_types:
                path = places.path(part, message)
                places.report.note(path, "media_moved", "a tool message holds only text")
                text = attach(part.copy(), "attachment", moved, places.text_type)
                part.clear()
                part.update(type=places.text_type, text=text)
        placed.append(message)
    places.messages()[:] = [*placed, {"role": "user", "content": moved}] if moved else placed


def bridge_results(places: Places) -> None:
    """Put an assistant's note between results and a user message that follows them.

    The user's words could go inside the result, but there they would count as a tool's.
    """
    bridged: list[Json] = []
    follows_results = False
    for message in places.messages():
        has_results = places.result_parts(message) is not None
        if follows_results and not has_results and message.get("role") == "user":
            places.note("messages", "default_added", "an assistant's note follows tool results")
            bridged.append({"role": "assistant", "content": AFTER_RESULTS})
        bridged.append(message)
        follows_results = has_results and message.get("role") != "assistant"
    places.messages()[:] = bridged
