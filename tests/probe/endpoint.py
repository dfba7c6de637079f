"""A scripted model behind a conforming server, which can be given one fault at a time.

It answers from what a request holds, so a fault that drops something has its natural effect.
A token is four characters.
"""

import json
import re
from itertools import count

import deltawire as dw
from deltawire._model.requests.policy import LossReport
from deltawire._protocols import PROTOCOLS
from deltawire.requests import Call, CallResult, Instruction, MalformedRequest, Message
from tests.support import PATHS, frames, pieces, spelled_out
from tests.support.loopback import Loopback, Reply, json_reply

MODEL = "scripted"
SIGNATURE = "c2lnbmVkLXRob3VnaHQ"
THOUGHT = "391 is 17 times 23."
ENCODERS = {
    "chat": dw.ChatEncoder,
    "responses": dw.ResponsesEncoder,
    "messages": dw.MessagesEncoder,
    "gemini": dw.GeminiEncoder,
}


def verdicts(report):
    return {name: finding.verdict for name, finding in report.findings.items()}


class Refusal(Exception):
    def __init__(self, message, kind=dw.ErrorKind.INVALID_REQUEST):
        self.error = dw.ErrorInfo(kind, message)


def serve(*faults, key=None, protocols=tuple(PATHS)):
    return Loopback(Endpoint(faults, key, protocols))


def text_of(item):
    content = getattr(item, "content", "")
    return content if isinstance(content, str) else " ".join(content)


def city_of(call):
    arguments = call.arguments
    return (json.loads(arguments) if isinstance(arguments, str) else arguments)["city"]


def opaque_state(protocol, signature):
    return {
        "chat": {"reasoning_details": [{"type": "reasoning.encrypted", "data": signature}]},
        "messages": {"type": "thinking", "thinking": THOUGHT, "signature": signature},
        "gemini": {"text": THOUGHT, "thought": True, "thoughtSignature": signature},
        "responses": {
            "type": "reasoning",
            "id": "rs_1",
            "summary": [{"type": "summary_text", "text": THOUGHT}],
            "encrypted_content": signature,
        },
    }[protocol]


class Endpoint:
    def __init__(self, faults, key, protocols):
        self.faults, self.key = set(faults), key
        paths = PATHS | {"gemini": f"beta/models/{MODEL}:streamGenerateContent"}
        self.routes = {f"/v1{paths[protocol]}": protocol for protocol in protocols}
        self.numbers = count(1)
        self.stored = {}

    def __call__(self, http):
        path = http.path.partition("?")[0]
        if path == "/v1/models":
            return json_reply({"data": [{"id": MODEL}]})
        if path not in self.routes:
            return json_reply({"detail": "Not Found"}, 404)
        protocol, number = self.routes[path], next(self.numbers)
        headers = {} if "no_request_id" in self.faults else {"x-request-id": f"req_{number}"}
        try:
            request = self.read(http, protocol)
        except Refusal as refusal:
            status, body = dw.write_error(refusal.error, protocol)
            if "error_as_html" in self.faults:
                return Reply(b"<title>Bad</title>", status, {"content-type": "text/html"})
            return json_reply(body, 500 if "error_as_500" in self.faults else status, headers)
        return Reply(self.stream(request, protocol, f"resp_{number}"), headers=headers)

    def read(self, http, protocol):
        faults, body = self.faults, http.json
        given = http.headers["x-api-key"] or http.headers["x-goog-api-key"]
        given = given or (http.headers["authorization"] or "")[7:]
        if self.key and given != self.key:
            raise Refusal(f"Incorrect key: {given}", dw.ErrorKind.AUTH)
        if protocol != "gemini" and body["model"] != MODEL:
            raise Refusal(f"The model {body['model']} does not exist", dw.ErrorKind.NOT_FOUND)
        try:
            request = PROTOCOLS[protocol].requests().reader(LossReport()).read(body)
        except MalformedRequest as error:
            raise Refusal(str(error)) from None
        if protocol == "gemini":
            # Its budget stands for an effort, and its mode `VALIDATED` for strict tools.
            request.effort = "medium" if request.thinking_budget else None
            for tool in request.tools:
                tool.strict = tool.strict is None or request.tool_choice is not None
        if not request.items and "answers_nothing" not in faults:
            raise Refusal("the conversation is empty")
        previous = body.get("previous_response_id")
        if previous and "ignores_previous_id" not in faults:
            request.items[:0] = self.stored[previous]
        calls = {item.id for item in request.items if isinstance(item, Call)}
        if calls != {item.call_id for item in request.items if isinstance(item, CallResult)}:
            raise Refusal("each call needs a result")
        thinks = request.effort and "no_reasoning" not in faults
        if thinks and calls and SIGNATURE.encode() not in http.body:
            raise Refusal("the reasoning's signature is missing or invalid")
        features = {
            "refuses_developer": any(getattr(i, "role", "") == "developer" for i in request.items),
            "refuses_tools": request.tools,
            "refuses_forcing": request.tool_choice and request.tool_choice.mode == "required",
            "refuses_strict": any(tool.strict for tool in request.tools),
            "refuses_schema": request.output,
            "refuses_previous_id": previous,
        }
        if any(features.get(fault) for fault in faults):
            raise Refusal("that is not supported")
        request.items = self.seen(request.items)
        return request

    def seen(self, items):
        """What is left of the conversation when it reaches the model."""
        faults = self.faults
        instructions = [item for item in items if isinstance(item, Instruction)]
        results = [item for item in items if isinstance(item, CallResult)]
        if "drops_system" in faults and instructions:
            first = instructions[0]
            first.content = "" if isinstance(first.content, str) else first.content[1:]
        if "drops_developer" in faults and instructions:
            last = instructions[-1]
            last.content = "" if isinstance(last.content, str) else last.content[:-1]
        if "drops_history" in faults and not instructions and not results:
            return items[-1:]
        calls = [item for item in items if isinstance(item, Call)]
        for call, result in zip(calls, results, strict=True):
            is_error = "Error" in text_of(result)
            if ("drops_errors" if is_error else "drops_results") in faults:
                result.content = ""
            if "pairs_by_position" in faults:
                result.call_id = call.id
        return items

    def decide(self, request):
        """The model: its text, or the arguments of its calls."""
        faults, items = self.faults, request.items
        prompt = " ".join(text_of(item) for item in items if not isinstance(item, CallResult))
        results = {item.call_id: text_of(item) for item in items if isinstance(item, CallResult)}
        mode = request.tool_choice.mode if request.tool_choice else "auto"
        if "chatter" in faults:
            return "Happy to help!"
        if request.output and "ignores_schema" not in faults:
            return json.dumps({"city": "Lyon" if "loose_schema" in faults else "Paris"})
        if results:
            if "loops" in faults and "Error" in str(results):
                return [{"city": "Paris"}]
            if "invents" in faults or not any(results.values()):
                return "It is 21 degrees."
            calls = [item for item in items if isinstance(item, Call)]
            answer = ", ".join(f"{city_of(call)}={results[call.id]}" for call in calls)
            return "I forget." if "weak" in faults else answer
        wanted = "hello" not in prompt or "eager" in faults or mode == "required"
        if request.tools and wanted and (mode != "none" or "ignores_none" in faults):
            tool = request.tools[0]
            if "Atlantis" in prompt and not (tool.strict and "ignores_strict" not in faults):
                return [{"city": "Atlantis", "days": 3}]
            cities = tool.schema["properties"]["city"]["enum"]
            both = "both" in prompt and "weak" not in faults
            others = {name: each["enum"][0] for name, each in tool.schema["properties"].items()}
            return [others | {"city": city} for city in (cities if both else cities[:1])]
        facts = re.findall(r"(?:flower|stone|word) is (\w+)", prompt)
        return " ".join(facts) if facts and "weak" not in faults else "Hello."

    def stream(self, request, protocol, response_id):
        faults, decision = self.faults, self.decide(request)
        room = 10_000 if "ignores_limit" in faults else request.max_tokens
        events, spent = [dw.StreamStarted(response_id, MODEL, 1)], 0
        if request.effort and "no_reasoning" not in faults:
            state = opaque_state(protocol, "altered" if "alters_state" in faults else SIGNATURE)
            events.append(dw.PartEnded(0, dw.Part("reasoning", THOUGHT, opaque=state)))
        if "thinks_long" in faults and request.tools:
            spent = min(room, 100)
        if isinstance(decision, str):
            events += [dw.TextDelta(1, token) for token in pieces(decision, 4)[:room]]
            spent += len(pieces(decision, 4)[:room])
        for index, arguments in enumerate([] if isinstance(decision, str) else decision, 1):
            tokens = pieces(json.dumps(arguments, ensure_ascii=False), 4)
            sent = tokens[: room - spent]
            spent += len(sent)
            if sent:
                events += self.call(index, f"call_{response_id}_{index}", sent, sent == tokens)
        size = sum(len(text_of(item)) + 8 for item in request.items) // 4
        size = 1 if "fixed_usage" in faults else size
        usage = dw.Usage() if "no_usage" in faults else dw.Usage(size, spent, 2)
        self.stored[response_id] = [*request.items, Message("assistant", str(decision))]
        cut = spent == room
        stop = dw.StopReason.LENGTH if cut else dw.StopReason.STOP
        ending = dw.StreamEnded(dw.State.COMPLETED, stop, usage)
        return self.bend(ENCODERS[protocol]().encode([*events, ending]), request, cut)

    def call(self, index, call_id, tokens, is_whole):
        faults = self.faults
        if not is_whole and "repairs_cut" in faults:
            tokens, is_whole = [*tokens, '"}'], True
        if not is_whole and "closes_between" in faults and '", "' in "".join(tokens):
            tokens, is_whole = ["".join(tokens).rpartition(",")[0] + "}"], True
        if "whole_arguments" in faults:
            tokens = ["".join(tokens)]
        name = "functions.get_weather" if "renames_tool" in faults else "get_weather"
        events = [dw.ToolCallStarted(index, call_id, name)]
        events += [dw.ArgumentsDelta(index, token) for token in tokens]
        if is_whole:
            raw = "".join(tokens)
            call = dw.ToolCall(call_id, name, json.loads(raw), raw_arguments=raw)
            events.append(dw.ToolCallCompleted(index, call))
        return events

    def bend(self, body, request, cut):
        """The faults that no encoder would write."""
        faults, is_long = self.faults, "Paulo" in spelled_out(request.tools)
        hides_between = "hides_between" in faults and "hour_1" in spelled_out(request.tools)
        if cut and ("hides_cut" in faults or hides_between):
            body = body.replace(b'"length"', b'"stop"').replace(b'"max_tokens"', b'"end_turn"')
            body = body.replace(b'incomplete"', b'completed"')
            body = body.replace(b"response.incomplete", b"response.completed")
            body = body.replace(b'{"reason":"max_output_tokens"}', b"null")
        if is_long and "no_ending" in faults:
            last = rb'"finish_reason":"|"stop_reason":"|response\.completed'
            kept = frames(body)
            body = b"".join(kept[: next(i for i, f in enumerate(kept) if re.search(last, f))])
        if "latin_1" in faults:
            body = body.decode("latin-1").encode()
        if "no_call_id" in faults:
            body = re.sub(rb"call_resp_\d+_\d+", b"", body)
        if "shares_call_id" in faults:
            body = re.sub(rb"(call_resp_\d+)_\d+", rb"\1", body)
        return body
