"""A running `hestia serve`, and Telegram and a feed on loopback."""

import json
import socket
import subprocess
import threading
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

from common import MODEL, PROGRAM, Home

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(url: str, body: Any = None, token: str = "", method: str | None = None) -> Any:
    """The JSON that a request gives."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    with DIRECT.open(urllib.request.Request(url, data, headers, method=method), timeout=900) as answer:
        return json.load(answer)


def wait_for(find: Callable[[], Any], seconds: float = 900) -> Any:
    """The first thing that `find` gives."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        with suppress(OSError):
            if found := find():
                return found
        time.sleep(0.2)
    raise TimeoutError(f"Nothing came in {seconds} s.")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Server:
    """It keeps its port when it is started again."""

    def __init__(self, home: Home, model: str = MODEL) -> None:
        port = free_port()
        self.home, self.url, self.token = home, f"http://127.0.0.1:{port}", home.run("serve", "token")["token"]
        self.command = [PROGRAM, "serve", "--port", str(port), "--model", model]

    def __enter__(self) -> Self:
        with (self.home.root / "server.log").open("a") as log:
            self.process = subprocess.Popen(self.command, cwd=self.home.work, env=self.home.env, stderr=log)
        wait_for(lambda: call(f"{self.url}/health"))
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()

    def megabytes(self, kind: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{kind}:")[1].split()[0]) * 1024 / 1e6


class Telegram(ThreadingHTTPServer):
    """Sets itself up in a home. A GET is answered with `feed`."""

    def __init__(self, home: Home, users: list[int]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.feed, self.lock = f"http://127.0.0.1:{self.server_port}", "", threading.Lock()
        self.updates: list[Any] = []
        self.written: list[tuple[int, str]] = []
        self.confirmed = 0
        home.env["BOT"] = "1:dummy-token-on-loopback"
        threading.Thread(target=self.serve_forever, daemon=True).start()
        allowed = [word for user in users for word in ("--allow", str(user))]
        home.run("gateway", "setup", "telegram", "--token", "env:BOT", "--api-url", self.url, *allowed)

    def say(self, user: int, text: str) -> None:
        with self.lock:
            at, chat = len(self.updates), {"id": user, "type": "private"}
            self.updates.append(
                {"update_id": at, "message": {"message_id": at, "from": chat, "chat": chat, "text": text}}
            )

    def answers(self) -> list[tuple[int, str]]:
        """Without the drafts that are still growing."""
        return [(chat, text) for chat, text in self.written if not text.endswith(" …")]

    def act(self, method: str, body: Any) -> Any:
        if method == "getUpdates":
            self.confirmed = body.get("offset", self.confirmed)
            return self.updates[self.confirmed :]
        with self.lock:
            at = body.get("message_id", len(self.written))
            if "text" in body:
                self.written[at : at + 1] = [(body["chat_id"], body["text"])]
        return {"message_id": at, "username": "bench_bot"}

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A server that is killed leaves requests half made."""


class Handler(BaseHTTPRequestHandler):
    server: Telegram

    def reply(self, text: str, kind: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self) -> None:
        self.reply(self.server.feed, "application/atom+xml")

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.reply(
            json.dumps({"ok": True, "result": self.server.act(self.path.split("/")[-1], body)}), "application/json"
        )

    def log_message(self, format: str, *args: Any) -> None:
        pass
