"""`--url` and `--header`, on small servers in a thread."""

import json
import socketserver
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import pytest
from click.testing import CliRunner

import mcp_trio
from mcp_trio._cli import cli
from mcp_trio._cli.hints import hint_for
from tests.cli import server


def reply_to(request):
    answer = server.answer(request["method"], request.get("params", {}))
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}).encode() + b"\n"


class Http(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.partition("?")[0] != "/mcp":
            self.reply(404)
        elif self.headers["Authorization"] != "Bearer hunter2":
            self.reply(401, f"not {self.headers['Authorization']}".encode())
        else:
            self.reply(*((200, reply_to(request)) if "id" in request else (202,)))

    def do_GET(self):
        self.reply(405)

    def reply(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Lines(socketserver.StreamRequestHandler):
    def handle(self):
        for request in map(json.loads, self.rfile):
            if "id" in request:
                self.wfile.write(reply_to(request))


@contextmanager
def serving(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as listener:
        thread = threading.Thread(target=listener.serve_forever, args=[0.02])
        thread.start()
        try:
            yield f"127.0.0.1:{listener.server_address[1]}"
        finally:
            listener.shutdown()
            thread.join()


def invoke(*words):
    return CliRunner().invoke(cli, words, env={"NO_PROXY": "*"}, catch_exceptions=False)


def test_a_header_is_sent_but_never_traced(tmp_path):
    (tmp_path / "headers").write_text("X-Other: 1\n\nAuthorization: Bearer hunter2\n")
    with serving(Http) as address:
        for header in ["Authorization: Bearer hunter2", f"@{tmp_path}/headers"]:
            url = f"http://{address}/mcp?key=hunter3"
            result = invoke("call", "echo", "code=hunter2", "--url", url, "-H", header, "--trace")
            assert json.loads(result.stdout) == {"code": "hunter2"}
            assert '"code":"***"' in result.stderr
            assert "hunter" not in result.stderr


@pytest.mark.parametrize(
    ("path", "words", "status", "complaint"),
    [
        ("/mcp", [], 6, "--header"),
        ("/mcp", ["-H", "Authorization: hunter9", "--trace"], 6, "401"),
        ("/", [], 3, "answer at /mcp"),
        ("/mcp", ["-H", "Bearer hunter2"], 2, "with a colon"),
        ("/mcp", ["-H", "A: hunter2\r\nB: c"], 2, "one line"),
    ],
)
def test_a_refusal_says_what_to_try(path, words, status, complaint):
    with serving(Http) as address:
        result = invoke("tools", "--url", f"http://{address}{path}", *words)
    assert result.exit_code == status
    assert complaint in result.stderr
    assert "hunter" not in result.stderr


def test_a_tcp_server_is_reached_at_a_chosen_revision():
    with serving(Lines) as address:
        result = invoke("info", "--url", f"tcp://{address}", "--protocol", "2025-11-25", "--trace")
    assert "quick" in result.stdout
    assert "server/discover" not in result.stderr


@pytest.mark.parametrize(
    ("status", "hint"), [(301, "present address with --url"), (502, "--trace"), (405, "URL's path")]
)
def test_the_hint_fits_the_status(status, hint):
    error = mcp_trio.ConnectError("could not connect")
    error.__cause__ = mcp_trio.HttpStatusError(f"HTTP {status}", status)
    assert hint in hint_for(error, mcp_trio.ServerConfig("http://127.0.0.1:1/api"), None)
