"""Let Anthropic's SDK send the request, and read its raw stream. Set ANTHROPIC_API_KEY."""

import asyncio
import json
import os

from anthropic import AsyncAnthropic

import deltawire


async def main() -> None:
    async with AsyncAnthropic() as client:
        request = client.messages.with_streaming_response.create(
            model=os.environ.get("MODEL", "claude-sonnet-4-5"),
            messages=[{"role": "user", "content": "Name three fjords."}],
            max_tokens=200,
            stream=True,
        )
        async with deltawire.astream(request, idle_timeout=60) as events:
            async for event in events:
                if isinstance(event, deltawire.TextDelta):
                    print(event.text, end="", flush=True)
    print("\n" + json.dumps(events.summary.as_dict()))


asyncio.run(main())
