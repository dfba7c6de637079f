"""Stands where Ollama starts its runner: ollama_runner.py REAL_OLLAMA ARGUMENTS...

The real runner loads the model and answers everything but `/completion`, which is scripted. The
failure `silence` ends that answer before its last line, which is also what Ollama's own guard
against repetition does.
"""

import http.client
import http.server
import json
import os
import re
import socket
import subprocess
import sys
import time

import script

# Ollama is sent text, so any pieces will do for tokens.
tokenize = re.compile(r"</?think>|</?tool_call>|\w{1,8}|\W").findall
DONE_REASONS = {"stop": 0, "length": 1}


class Runner(http.server.BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path == "/completion":
            self.complete({key.lower(): value for key, value in json.loads(body).items()})
        else:
            self.forward(body)

    do_GET = do_POST

    def forward(self, body):
        real = http.client.HTTPConnection("127.0.0.1", self.server.real_port)
        real.request(self.command, self.path, body, {"content-type": "application/json"})
        reply = real.getresponse()
        self.send_response(reply.status)
        self.end_headers()
        self.wfile.write(reply.read())

    def complete(self, request):
        prompt, limit = request["prompt"], request["options"].get("num_predict", -1)
        has_grammar = bool(request.get("grammar"))
        turn = script.answer(prompt, tokenize, limit if limit > 0 else None, has_grammar)
        lines = [{"content": token} for token in turn.tokens]
        if turn.ending in DONE_REASONS:
            # As in the real runner, the token that ends the turn is counted.
            count = len(turn.tokens) + (turn.ending == "stop")
            counts = {"prompt_eval_count": len(prompt) // 4, "eval_count": count}
            lines.append({"done": True, "done_reason": DONE_REASONS[turn.ending], **counts})
        self.send_response(200)
        self.end_headers()
        self.wfile.write("".join(json.dumps(line) + "\n" for line in lines).encode())


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


def main(real, *arguments):
    if "--model" not in arguments:  # Ollama only wants to learn what hardware there is.
        os.execv(real, [real, *arguments])
    at = arguments.index("--port") + 1
    with socket.create_server(("127.0.0.1", 0)) as free:
        real_port = free.getsockname()[1]
    command = [real, *arguments[:at], str(real_port), *arguments[at + 1 :]]
    subprocess.Popen(["setpriv", "--pdeathsig", "KILL", *command])
    while not is_listening(real_port):
        time.sleep(0.05)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", int(arguments[at])), Runner)
    server.real_port = real_port
    server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
