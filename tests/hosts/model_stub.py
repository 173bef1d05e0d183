"""A scripted stand-in for the Anthropic Messages, OpenAI Responses, Chat Completions and Gemini APIs.

A script is a list of steps. Each request of the agent's takes the next one, or "OK." when none is left:

    {"text": "Done."}                  an answer
    {"shell": "ls"}                    a call of the host's shell tool
    {"tool": NAME, "input": {...}}     any other call; Codex's is a name under `tools.` in its JavaScript

The model pass has a script of its own, in which {"answer": {...}} is structured output as its host expects it.
"""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

PORT = 8765  # every run has a network namespace to itself
URL = f"http://127.0.0.1:{PORT}"
MODEL_PASS = "memory.py model pass"


def anthropic(step, request):
    if "shell" in step:
        step = {"tool": "Bash", "input": {"command": step["shell"]}}
    if "tool" in step:
        block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": step["tool"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step["input"])}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step["text"]}
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": request["model"]}
    usage = {"input_tokens": 100, "output_tokens": 20}
    stop = {"stop_reason": "tool_use" if "tool" in step else "end_turn"}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}


def openai(step, request):
    key = uuid.uuid4().hex
    if "shell" in step:
        step = {"tool": "exec_command", "input": {"cmd": step["shell"], "login": False, "yield_time_ms": 30000}}
    if "tool" in step:
        source = f"text(await tools.{step['tool']}({json.dumps(step['input'])}));"
        item = {"type": "custom_tool_call", "call_id": f"call_{key}", "name": "exec", "input": source}
    else:
        content = [{"type": "output_text", "text": step["text"]}]
        item = {"type": "message", "id": f"msg_{key}", "role": "assistant", "content": content}
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    yield {"type": "response.created", "response": {"id": f"resp_{key}"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": f"resp_{key}", "usage": usage}}


def gemini(step, request):
    if "shell" in step:
        step = {"tool": "run_shell_command", "input": {"command": step["shell"]}}
    part = {"functionCall": {"name": step["tool"], "args": step["input"]}} if "tool" in step else step
    yield {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 20, "totalTokenCount": 120},
    }


def chat(step, request):
    if "shell" in step:
        tool = "run_shell_command" if '"run_shell_command"' in json.dumps(request.get("tools")) else "bash"
        step = {"tool": tool, "input": {"command": step["shell"], "description": "Run it"}}
    message = {"role": "assistant", "content": step.get("text")}
    if "tool" in step:
        function = {"name": step["tool"], "arguments": json.dumps(step["input"])}
        message["tool_calls"] = [
            {"index": 0, "id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
        ]
    choice = {"index": 0, "delta" if request.get("stream") else "message": message}
    yield {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion.chunk" if request.get("stream") else "chat.completion",
        "model": request["model"],
        "choices": [{**choice, "finish_reason": "tool_calls" if "tool" in step else "stop"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120},
    }


APIS = {
    "/messages": anthropic,
    "/responses": openai,
    "/chat/completions": chat,
    ":streamGenerateContent": gemini,
    ":generateContent": gemini,
}


class Stub(HTTPServer):
    """Keeps the bodies of the requests: the agent's in `turns`, and the model pass's in `passes`."""

    def __init__(self, script, pass_script):
        super().__init__(("127.0.0.1", PORT), Handler)
        self.script, self.pass_script, self.turns, self.passes = iter(script), iter(pass_script), [], []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def step_for(self, body):
        if MODEL_PASS in body:
            self.passes.append(json.loads(body))
            step = next(self.pass_script, {"answer": {"lessons": []}})
            if "answer" in step and '"StructuredOutput"' in body:
                return {"tool": "StructuredOutput", "input": step["answer"]}
            return {"text": json.dumps(step["answer"])} if "answer" in step else step
        if ('"input_schema"' in body or '"parameters' in body) and "thread_title" not in body:
            self.turns.append(json.loads(body))
            return next(self.script, {"text": "OK."})
        return {"text": "OK."}  # a host's side request, such as for a title or a summary


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, path = self.rfile.read(int(self.headers["content-length"])).decode(), self.path.partition("?")[0]
        api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
        if not api:
            return self.send_error(404)
        events = list(api(self.server.step_for(body), json.loads(body)))
        if path.endswith(":generateContent") or events[0].get("object") == "chat.completion":
            return self.reply("application/json", json.dumps(events[0]))
        names = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
        stream = (f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events))
        return self.reply("text/event-stream", "".join(stream) + "data: [DONE]\n\n" * (api is chat))

    def do_GET(self):
        self.send_error(404)

    do_HEAD = do_GET

    def reply(self, content_type, text):
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass
