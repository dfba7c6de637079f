"""A made-up protocol, as small as one can be, that shows what a new one has to bring.

Like Google's, it has the model and the stream flag in its URL: a request goes to /models/M:say, or
to /models/M:stream?alt=sse, under /v1 or /v2. The key is in `x-lines-pass`, or in `?pass=`.

A request is {"log": [entry, ...], "kit": [{"name", "schema"}], "search": flag}. An entry is
{"user": text}, {"say": text}, {"call": id, "name", "args"} or {"result": id, "text"}. A reply is
{"lines": [entry, ...]}, or `lines.*` events that end with `lines.end`.
"""

import json
import re

from deltawire import PartKind, StopReason, ToolCall
from deltawire._core import DeltaTemplate
from deltawire._model.protocol import Ask, AskInUrl, Endpoint, ModelList, Operation, WireProtocol
from deltawire._model.replies.client_forms import restore_call
from deltawire._model.replies.context import ReplyFormat
from deltawire._model.replies.decoder import ProtocolDecoder
from deltawire._model.replies.encoder import Encoder
from deltawire._model.requests.history import Turn
from deltawire._model.requests.reader import RequestReader
from deltawire._model.requests.rules import RequestRules
from deltawire._model.requests.writer import RequestWriter
from deltawire.requests import Call, CallResult, Message, Tool


class LinesDecoder(ProtocolDecoder):
    protocol = "lines"
    event_prefixes = ("lines.",)
    part = None

    @staticmethod
    def is_response(document):
        return "lines" in document

    def read(self, payload, event):
        if event == "lines.end":
            return self._end()
        if not self.has_event(event):
            return self.read_foreign(event, payload, event)
        if "call" in payload:
            self.part = self.stream.open_call()
            self.stream.identify(self.part, payload["call"], payload["name"])
        elif self.part is None or ("say" in payload and isinstance(self.part, ToolCall)):
            self.part = self.stream.open(PartKind.TEXT, "say")
        return self.stream.append(self.part, payload.get("say") or payload.get("args", ""))

    def read_response(self, response):
        for entry in response["lines"]:
            self.read(entry, "lines.entry")
        self._end()

    def _end(self):
        for part in self.stream.parts:
            if isinstance(part, ToolCall):
                self.stream.finish(part, False)
        self.stream.complete(StopReason.STOP, "end")


def response_body(context, result, parts, stops):
    def entry(part):
        if not isinstance(part, ToolCall):
            return {"say": part.text}
        call = restore_call(context, part, False)
        return {"call": call.id, "name": call.name, "args": part.raw_arguments}

    return {"lines": [entry(part) for part in parts]}


class LinesEncoder(Encoder):
    format = ReplyFormat("lines", response_body, lambda e: {"error": e.message}, lambda _: False)

    @staticmethod
    def _client_call(context, upstream):
        return restore_call(context, upstream, False)

    def _begin(self, start):
        pass

    def _open_text(self, slot):
        return DeltaTemplate(self._out, b'event: lines.entry\ndata: {"say":"', b'"}\n\n')

    def _close_part(self, slot, part):
        pass

    def _open_call(self, slot):
        self._out.frame("lines.entry", {"call": slot.call.id, "name": slot.call.name})
        return DeltaTemplate(self._out, b'event: lines.entry\ndata: {"args":"', b'"}\n\n')

    def _finish_call(self, slot, call):
        pass

    def _complete(self, ending, stops):
        self._out.frame("lines.end", {"stop": stops[0]})

    def _fail(self, error, ending):
        self._out.frame("error", self.format.error_body(error))


class LinesReader(RequestReader):
    protocol = vendor = "lines"

    def read(self, body):
        self.top_level(body, ("log", "kit"), (), {"search": "hosted_tool"})
        self.request.tools = [Tool(t["name"], schema=t["schema"]) for t in body.get("kit", ())]
        for entry, path in self.objects(body.get("log"), "log"):
            if "call" in entry:
                self.items.append(Call(entry["call"], entry["name"], entry["args"], path))
            elif "result" in entry:
                self.items.append(CallResult(entry["result"], entry["text"], path=path))
            else:
                role = "user" if "user" in entry else "assistant"
                self.items.append(Message(role, entry.get("user") or entry["say"], path))
        return self.request


class LinesWriter(RequestWriter):
    vendor = "lines"
    sampling_fields = ()
    settings = {}  # noqa: RUF012

    def write(self):
        log = []
        for entry in self.history()[1]:
            if not isinstance(entry, Turn):
                log.append({"user": "".join(entry.content)})
                continue
            for item in entry.items:
                if isinstance(item, Call):
                    log.append(
                        {"call": item.id, "name": item.name, "args": self.arguments_text(item)}
                    )
                else:
                    log += [{"say": text} for text in self.assistant_texts(item)]
            log += [{"result": each.call_id, "text": each.content} for each in entry.results]
        tools = [{"name": tool.name, "schema": tool.schema} for tool in self.tools()]
        return {"log": log, "kit": tools}


class LinesTurns:
    HISTORY_FIELD, STORED_HISTORY_FIELD = "log", ""
    TOOLS_FIELD, CHOICE_FIELD = "kit", "must"

    def define(self, labels, schema, strict):
        return {"name": labels["name"], "schema": schema}

    def name_of(self, definition):
        return definition["name"]

    def for_loop(self, request):
        return {}

    def follow(self, request, response, answers, chain):
        results = [{"result": answer.call_id, "text": answer.content} for answer in answers]
        return request | {"log": [*request["log"], *response["lines"], *results]}

    def client_items(self, native_parts):
        return []


def write_url(model, stream):
    return (f"/models/{model}:stream", "alt=sse") if stream else (f"/models/{model}:say", "")


def read_url(path, query):
    found = re.fullmatch(r"/models/(.+):(say|stream)", path)
    return found and Ask(found[1], found[2] == "stream")


RULES = RequestRules(
    LinesReader,
    LinesWriter,
    LinesTurns(),
    offers_hosted_tool=lambda body: bool(body.get("search")),
    conversation_marks=lambda body: [str(body.get("log", [])[:1])],
)
ENDPOINT = Endpoint(
    "/models/{model}:say",
    root=lambda base: base or "/v1",
    key_header=lambda key: {"x-lines-pass": key},
    ask_in_url=AskInUrl(write_url, read_url),
    key_parameter="pass",
    served_roots=("/v1", "/v2"),
    telling_headers=("x-lines-pass",),
    model_list=ModelList(lambda body: json.loads(body)["names"], lambda names: {"names": names}),
    operations=(
        Operation("POST", "/models/{model}:count", "A count of tokens", has_conversation=True),
    ),
)
PROTOCOL = WireProtocol(
    "lines",
    ENDPOINT,
    lambda: LinesDecoder,
    lambda: LinesEncoder,
    lambda: RULES,
    is_request=lambda body: "log" in body,
)
