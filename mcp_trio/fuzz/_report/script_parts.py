"""The parts of a standalone script. `script` copies those that a finding needs; none runs here.

They use the standard library alone, and go into other people's bug reports, so they are plain.
"""

# ruff: noqa: T201

import base64
import contextlib
import http.client
import json
import os
import signal
import socket
import ssl
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from time import sleep
from typing import Any
from urllib.parse import urljoin, urlsplit

# `script` writes these afresh for each finding.
COMMAND: list[str] = []
URL = PROTOCOL = ""
PID: int | None = None
HEADERS: dict[str, str] = {}
META: dict[str, Any] = {}
ANSWERS: dict[str, Any] = {}
ATTEMPTS = 1
server: Any = None


def scenario() -> object: ...


def log(text: str) -> None:
    if len(printed) < 300:
        printed.append(text)
        print(ascii(text[:300])[1:-1], flush=True)


printed: list[str] = []
problems: set[str] = set()


def wait_until(condition: Callable[[], object], seconds: float = 5) -> bool:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        sleep(0.001)
    return bool(condition())


def in_background(function: Callable[..., object], *arguments: object) -> None:
    def run() -> None:
        with contextlib.suppress(OSError, ValueError, AttributeError, http.client.HTTPException):
            function(*arguments)  # it ends with its connection

    threading.Thread(target=run, daemon=True).start()


def dial() -> socket.socket:
    url = urlsplit(URL)
    if url.scheme == "unix":
        sock = socket.socket(socket.AddressFamily["AF_UNIX"])
        sock.connect(url.path)
        return sock
    is_secure = url.scheme in ("https", "wss")
    sock = socket.create_connection((url.hostname, url.port or (443 if is_secure else 80)))
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if is_secure:
        return ssl.create_default_context().wrap_socket(sock, server_hostname=url.hostname)
    return sock


def hang_up(sock: socket.socket, reset: bool = False) -> None:
    with contextlib.suppress(OSError):
        if reset:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        sock.shutdown(socket.SHUT_RD if reset else socket.SHUT_RDWR)  # wakes the reader
    sock.close()


class Server:
    """The server's process. Its standard error is ours."""

    process: Any = None
    pid = PID

    def start(self) -> None:
        self.stop()
        self.process = subprocess.Popen(
            COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL if URL else subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self.pid = self.process.pid

    def stop(self) -> None:
        if self.process is not None:
            self.send_signal("SIGKILL")
            self.process.wait()

    def send_signal(self, name: str) -> None:
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                self.process.kill()
            else:
                os.killpg(self.process.pid, getattr(signal, name))

    def has_exited(self) -> bool:
        if self.process is None:
            return not Path(f"/proc/{self.pid}").exists()
        return self.process.poll() is not None

    def tree(self) -> dict[int, int]:
        """Map the server, its descendants and its orphans to their parents. It needs /proc."""
        found, members = {}, {self.pid}
        for stat in sorted(Path("/proc").glob("[0-9]*/stat"), key=lambda p: int(p.parent.name)):
            with contextlib.suppress(OSError):
                _, parent, _, session, *_ = stat.read_text().rpartition(")")[2].split()
                pid = int(stat.parent.name)
                if pid == self.pid or {int(parent), int(session)} & members:
                    found[pid] = int(parent)
                    members.add(pid)
        return found

    def kill_children(self) -> None:
        tree = self.tree()
        for pid in tree.keys() - {self.pid, *tree.values()}:
            log(f"kills process {pid}")
            os.kill(pid, 9)

    def usage(self) -> dict[str, int]:
        usage = dict.fromkeys(["processes", "descriptors", "threads", "memory"], 0)
        for pid in self.tree():
            with contextlib.suppress(OSError):
                usage["descriptors"] += len(list(Path(f"/proc/{pid}/fd").iterdir()))
                usage["threads"] += len(list(Path(f"/proc/{pid}/task").iterdir()))
                usage["memory"] += int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096
                usage["processes"] += pid != self.pid
        log(f"the server holds {usage}")
        return usage


def await_listening() -> None:
    while not server.has_exited():
        with contextlib.suppress(OSError):
            return dial().close()
        sleep(0.05)
    sys.exit("The server did not start.")


class Request:
    """A request, and all that has come for it."""

    def __init__(self, request_id: int) -> None:
        self.id = request_id
        self.messages: list[Any] = []
        self.replies: list[Any] = []
        self.result: Any = None
        self.status: int | None = None
        self.event_id = ""
        self.socket: Any = None
        self.heard_before_cancel = 0

    def wait(self) -> bool:
        """Return whether it is answered in time. The first answer may wait for a slow start."""
        wait_until(lambda: self.replies or (self.status or 0) >= 300, 30 if self.id == 1 else 5)
        return bool(self.replies)

    def succeeds(self) -> bool:
        return self.wait() and self.result is not None and not self.result.get("isError")


class BaseClient:
    """What a client does on any transport."""

    def __init__(self) -> None:
        self.requests: dict[Any, Request] = {}
        self.questions: list[Any] = []
        self.holding = False
        self.reading = threading.Event()
        self.reading.set()

    def write(self, data: bytes, message: Any, headers: Any, share: float) -> None: ...

    def send(self, message: dict[str, Any], headers: Any = None, share: float = 1) -> None:
        data = json.dumps({"jsonrpc": "2.0", **message})
        log(f"-> {data[: int(len(data) * share)]}")
        with contextlib.suppress(OSError, ValueError):
            self.write(data.encode(), message, headers or {}, share)

    def request(
        self, method: str, params: Any = (), headers: Any = None, share: float = 1
    ) -> Request:
        self.requests[len(self.requests) + 1] = request = Request(len(self.requests) + 1)
        params = dict(params)
        meta = {"progressToken": request.id} if method == "tools/call" else {}
        if meta := {**META, **meta, **params.get("_meta", {})}:
            params["_meta"] = meta
        self.send({"id": request.id, "method": method, "params": params}, headers, share)
        return request

    def notify(self, method: str, params: Any = ()) -> None:
        self.send({"method": method, "params": dict(params)})

    def cancel(self, request: Request) -> None:
        request.heard_before_cancel = len(request.messages)
        self.notify("notifications/cancelled", {"requestId": request.id})

    def stop_reading(self) -> None:
        self.reading.clear()

    def hold_questions(self) -> None:
        self.holding = True

    def answer_questions(self) -> None:
        self.holding = False
        while self.questions:
            question = self.questions.pop(0)
            self.send({"id": question["id"], "result": ANSWERS.get(question["method"], {})})

    def take(self, data: bytes) -> None:
        self.reading.wait()
        log(f"<- {data.decode(errors='replace').strip()}")
        try:
            message = json.loads(data)
        except ValueError:
            message = None
        if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
            problems.add("clean-wire")
        elif "method" not in message:
            self.take_reply(message)
        elif "id" in message:
            problems.update(["clean-wire"] if META else [])
            self.questions.append(message)
            if not self.holding:
                self.answer_questions()
        else:
            params = message.get("params", {})
            stream = params.get("_meta", {}).get("io.modelcontextprotocol/subscriptionId")
            if request := self.requests.get(params.get("progressToken", stream)):
                is_early = (
                    stream and not request.messages and "acknowledged" not in message["method"]
                )
                problems.update(["acknowledged-first"] if is_early else [])
                problems.update(["progress-ends"] if request.replies else [])
                request.messages.append(message)

    def take_reply(self, reply: dict[str, Any]) -> None:
        request = self.requests.get(reply.get("id"))
        if request.replies if request else "result" in reply:
            problems.add("one-outcome")
        if ("result" in reply) == ("error" in reply):
            problems.add("clean-wire")
        if request:
            request.result = reply.get("result")
            request.messages.append(reply)
            request.replies.append(reply)

    def read_lines(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            if line.strip():
                self.take(line)


class StdioClient(BaseClient):
    """A client on the pipes of a new server."""

    def __init__(self) -> None:
        super().__init__()
        server.start()
        self.stdin, self.stdout = server.process.stdin, server.process.stdout
        in_background(self.read)

    def read(self) -> None:
        rest = b""
        if sys.platform != "win32":  # so that closing it takes effect at once
            os.set_blocking(self.stdout.fileno(), False)
        while (data := self.stdout.read(65536)) != b"":
            *lines, rest = (rest + (data or b"")).split(b"\n")
            self.read_lines(lines)
            sleep(0 if data else 0.0005)

    def write(self, data: bytes, message: Any, headers: Any, share: float) -> None:
        self.stdin.write(data + b"\n" if share == 1 else data[: int(len(data) * share)])

    def leave(self) -> None:
        log("closes the server's input")
        self.reading.set()
        self.stdin.close()

    def close(self) -> None:
        log("closes the server's input and output")
        self.stdout.close()
        self.stdin.close()


class NetworkClient(BaseClient):
    """A client with sockets, which it can end in each way."""

    def __init__(self) -> None:
        super().__init__()
        self.sockets: list[socket.socket] = []

    def close(self, reset: bool = False) -> None:
        log("resets its connections" if reset else "closes its connections")
        while self.sockets:
            hang_up(self.sockets.pop(), reset)

    def leave(self) -> None:
        self.close()

    def reset(self) -> None:
        self.close(reset=True)

    def half_close(self) -> None:
        log("closes its writing half")
        for sock in self.sockets:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_WR)


class SocketClient(NetworkClient):
    """A client on TCP or a Unix socket."""

    def __init__(self) -> None:
        super().__init__()
        with contextlib.suppress(OSError):
            self.sockets.append(dial())
            in_background(self.read, self.sockets[0].makefile("rb"))

    def read(self, file: Any) -> None:
        with file:
            self.read_lines(file)

    def write(self, data: bytes, message: Any, headers: Any, share: float) -> None:
        for sock in self.sockets:
            sock.sendall(data + b"\n" if share == 1 else data[: int(len(data) * share)])


def http_head(method: str, url: str, headers: dict[str, str]) -> bytes:
    parts = urlsplit(url)
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    fields = {"Host": parts.netloc, **headers, **HEADERS}
    lines = [f"{method} {target} HTTP/1.1", *(f"{k}: {v}" for k, v in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


class WebSocketClient(NetworkClient):
    """A client on a WebSocket."""

    def __init__(self) -> None:
        super().__init__()
        upgrade = {
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Protocol": "mcp",
            "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
        }
        with contextlib.suppress(OSError):
            self.sockets.append(dial())
            self.sockets[0].sendall(http_head("GET", URL, upgrade))
            file = self.sockets[0].makefile("rb")
            while file.readline().strip():
                pass
            in_background(self.read, file)

    def read(self, file: Any) -> None:
        message = b""
        with file:
            while len(head := file.read(2)) == 2:
                size = head[1] & 127
                if size > 125:
                    size = int.from_bytes(file.read(2 if size == 126 else 8), "big")
                payload = file.read(size)
                if head[0] & 15 < 3:  # it is no control frame
                    message += payload
                    if head[0] & 128:
                        self.take(message)
                        message = b""

    def write(self, data: bytes, message: Any, headers: Any, share: float) -> None:
        size = len(data)
        length = (
            bytes([128 + size])
            if size < 126
            else b"\xfe" + size.to_bytes(2, "big")
            if size < 65536
            else b"\xff" + size.to_bytes(8, "big")
        )
        frame = b"\x81" + length + bytes(4) + data  # a mask of zeros changes nothing
        for sock in self.sockets:
            sock.sendall(frame[: int(len(frame) * share)])

    def leave(self) -> None:
        for sock in self.sockets:
            with contextlib.suppress(OSError):
                sock.sendall(b"\x88\x82" + bytes(4) + b"\x03\xe8")
        self.close()


class HttpClient(NetworkClient):
    """A client on Streamable HTTP."""

    def __init__(self) -> None:
        super().__init__()
        self.url = URL
        self.session: str | None = None
        self.idle: list[socket.socket] = []
        self.reusing = False
        self.open_streams = 0

    def reuse_connections(self) -> None:
        self.reusing = True

    def begin(
        self, method: str, request: Request, headers: Any, body: bytes = b"", share: float = 1
    ) -> None:
        headers = {"Accept": "application/json, text/event-stream", **headers}
        if self.session:
            headers |= {"Mcp-Session-Id": self.session, "MCP-Protocol-Version": PROTOCOL}
        if body:
            headers |= {"Content-Type": "application/json", "Content-Length": str(len(body))}
        data = http_head(method, self.url, headers) + body
        with contextlib.suppress(OSError):
            request.socket = self.idle.pop() if self.reusing and self.idle else dial()
            self.sockets += [request.socket] * (request.socket not in self.sockets)
            request.socket.sendall(data[: int(len(data) * share)])
            in_background(self.read, method, request)

    def write(self, data: bytes, message: Any, headers: Any, share: float) -> None:
        if META and "method" in message:
            params = message["params"]
            revision = params["_meta"]["io.modelcontextprotocol/protocolVersion"]
            headers = {"MCP-Protocol-Version": revision, "Mcp-Method": message["method"], **headers}
            headers |= {"Mcp-Name": params["taskId"]} if "taskId" in params else {}
        is_request = "method" in message and "id" in message
        request = self.requests[message["id"]] if is_request else Request(0)
        self.begin("POST", request, headers, data, share)
        if message.get("method") == "notifications/initialized":
            wait_until(lambda: request.status)

    def read(self, method: str, request: Request) -> None:
        with http.client.HTTPResponse(request.socket) as response:
            response.begin()
            self.session = self.session or response.getheader("Mcp-Session-Id")
            if response.status >= 300 or method != "POST":
                log(f"<- HTTP {response.status} for the {method}")
            request.status = response.status
            if "text/event-stream" in response.getheader("Content-Type", ""):
                self.open_streams += method == "GET"
                try:
                    self.read_events(response, request)
                finally:
                    self.open_streams -= method == "GET"
            elif (body := response.read()) and response.status == 200 and request.id:
                self.take(body)
            if not response.will_close:
                self.idle.append(request.socket)

    def read_events(self, response: Any, request: Request) -> None:
        name, data = b"message", b""
        for line in response:
            field, _, value = (part.strip() for part in line.partition(b":"))
            if field == b"id":
                request.event_id = value.decode()
            elif field == b"event":
                name = value
            elif field == b"data":
                data += value
            elif not line.strip():
                if name == b"endpoint":
                    self.url = urljoin(URL, data.decode())
                elif name == b"message" and data:
                    self.take(data)
                name, data = b"message", b""

    def cancel(self, request: Request) -> None:
        if META:  # in the stateless era, to close a request's connection is to cancel it
            log(f"closes the connection of request {request.id}")
            if not request.replies:
                hang_up(request.socket)
        else:
            super().cancel(request)

    def hang_up_on(self, request: Request) -> None:
        log(f"resets the connection of request {request.id}")
        hang_up(request.socket, reset=True)

    def open_stream(self, headers: Any = ()) -> None:
        log("-> GET")
        self.begin("GET", request := Request(0), dict(headers))
        wait_until(lambda: request.status, 0.25)

    def resume(self, request: Request) -> None:
        self.open_stream({"Last-Event-ID": request.event_id})

    def delete_session(self) -> None:
        log("-> DELETE")
        self.idle = [sock for sock in self.idle if sock in self.sockets]
        self.begin("DELETE", request := Request(0), {})
        if not wait_until(lambda: request.status):
            problems.add("keeps-answering")


class SseClient(HttpClient):
    """A client on the HTTP+SSE transport of 2024."""

    def __init__(self) -> None:
        super().__init__()
        self.open_stream()
        wait_until(lambda: self.url != URL)

    def write(self, data: bytes, message: Any, headers: Any, share: float) -> None:
        self.begin("POST", post := Request(0), headers, data, share)
        if message.get("method") == "notifications/initialized":
            wait_until(lambda: post.status)


def main() -> None:
    for _ in range(ATTEMPTS):
        printed.clear()
        try:
            if COMMAND and URL:
                server.start()
                await_listening()
            if scenario():
                sys.exit("The bug is there.")
        finally:
            server.stop()
    print("The bug did not show.")
