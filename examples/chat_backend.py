"""A chat back end: live text and fields, a typed tool, masking, and chats that can change models.

Run `uvicorn --app-dir examples chat_backend:app` with the base URLs and keys of OpenAI and
Anthropic set. Post {"id": "1", "model": "gpt", "text": "Hi"} to /chats/NAME for a stream of events.
A real server authenticates its users, and makes the user a part of a chat's name.
"""

import json
import os
from collections.abc import AsyncIterator
from datetime import date
from typing import Literal

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from deltawire import DeltawireError, Redact, Upstream
from deltawire.requests import Instruction, Message, Request
from deltawire.stores import open_store
from deltawire.tools import Conversation, Toolbox, ToolLoop


def book_table(day: date, guests: int, email: str) -> str:
    """Book a table, and send the confirmation to an e-mail address."""
    return f"Booked for {guests} on {day:%A}. The confirmation went to {email}."


app, store = FastAPI(), open_store("chats.db")
box = Toolbox(store)
box.add(book_table)
filters = [Redact(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+", "[email]")]
gpt, claude = os.environ["OPENAI_BASE_URL"], os.environ["ANTHROPIC_BASE_URL"]
upstreams = {
    "gpt": Upstream(gpt, "chat", model="gpt-4.1-mini", key_env="OPENAI_API_KEY"),
    "claude": Upstream(claude, "messages", model="claude-sonnet-4-5", key_env="ANTHROPIC_API_KEY"),
}
loops = {name: ToolLoop(box, up, filters=filters, fields=True) for name, up in upstreams.items()}


class Post(BaseModel):
    id: str  # A browser that posts again sends the same id, and the table is booked only once.
    model: Literal["gpt", "claude"]
    text: str


@app.post("/chats/{name}")
async def chat(name: str, post: Post) -> StreamingResponse:
    request = Request(items=[Instruction("You book tables."), Message("user", post.text)])
    run = loops[post.model].astream(
        request, scope=f"{name}/{post.id}", conversation=Conversation(store, name)
    )

    async def frames() -> AsyncIterator[str]:
        try:
            async with run as events:
                async for event in events:
                    yield f"data: {json.dumps(event.as_dict())}\n\n"
        except DeltawireError as error:
            yield f"data: {json.dumps(error.as_dict())}\n\n"

    return StreamingResponse(frames(), media_type="text/event-stream")
