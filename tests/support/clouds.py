"""A mock in the place of a cloud, and the vendors' own clients for the clouds."""

import json

import anthropic
import httpx2

import deltawire
from tests.support.harness import says

LOCATION = "/v1/projects/p/locations/us-east5"
VERTEX = f"https://us-east5-aiplatform.googleapis.com{LOCATION}"
RUNTIME = "https://bedrock-runtime.us-east-1.amazonaws.com"
MANTLE = "https://bedrock-mantle.us-east-1.api.aws"


class Cloud(httpx2.MockTransport):
    """Answers every reply with one stream, whole if need be, and every count with 7."""

    def __init__(self, protocol="messages", stream=None):
        super().__init__(self.answer)
        self.protocol, self.requests = protocol, []
        self.stream = stream or deltawire.Translator("chat", protocol).feed(says("chat", "Hello."))

    def answer(self, request):
        self.requests.append(request)
        path = request.url.path
        if "tokens" in path.lower():
            field = "inputTokens" if path.startswith("/model/") else "input_tokens"
            return httpx2.Response(200, json={"totalTokens" if ":countT" in path else field: 7})
        if ":stream" in path or json.loads(request.content).get("stream"):
            headers = {"content-type": "text/event-stream"}
            return httpx2.Response(200, content=self.stream, headers=headers)
        whole = deltawire.translate_response(self.stream, self.protocol, self.protocol)
        return httpx2.Response(200, json=whole.body)

    def behind(self, *upstreams, **options):
        """A `Transport` whose requests all end here."""
        return deltawire.Transport(*upstreams, transport=self, **options)

    @property
    def body(self):
        return json.loads(self.requests[-1].content)


def cloud_client(name, transport, is_async=False, **options):
    access = {"api_key": "token", "aws_region": "us-east-1"}
    if name == "AnthropicVertex":
        access = {"region": "us-east5", "project_id": "p", "access_token": "token"}
    http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=transport)
    kind = getattr(anthropic, "Async" * is_async + name)
    return kind(**access, http_client=http, max_retries=0, **options)
