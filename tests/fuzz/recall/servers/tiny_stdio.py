"""A stdio server without dependencies, which starts in 20 ms: the child behind the gateways."""

import json
import os
import sys
import threading

lock, running = threading.Lock(), {}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "tiny", "version": "1"},
    },
    "ping": {},
    "tools/list": {
        "tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("echo", "wait")]
    },
}


def send(key, **outcome):
    with lock:
        print(json.dumps({"jsonrpc": "2.0", "id": key, **outcome}), flush=True)


def send_text(key, text):
    send(key, result={"content": [{"type": "text", "text": text}]})


def finish(key):
    if running.pop(key, None):
        send_text(key, "done")


def take(method, key, params):
    if method == "notifications/cancelled":
        if timer := running.pop(params.get("requestId"), None):
            timer.cancel()
    elif method is None or key is None:
        pass
    elif method in RESULTS:
        send(key, result=RESULTS[method])
    elif method != "tools/call":
        send(key, error={"code": -32601, "message": "no such method"})
    elif params["name"] == "wait":
        running[key] = timer = threading.Timer(params["arguments"]["seconds"], finish, [key])
        timer.start()
    else:
        send_text(key, params["arguments"].get("text", ""))


for line in sys.stdin:
    try:
        message = json.loads(line)
    except ValueError:
        continue
    take(message.get("method"), message.get("id"), message.get("params") or {})
os._exit(0)
