"""A conversation with a document and an approval, through Synapse on loopback. It takes `pip install matrix-synapse`."""

import json
import subprocess
import sys
import urllib.request
import uuid
from typing import Any

from common import Home, verdict
from serving import DIRECT, Server, call, free_port, wait_for


def homeserver(home: Home, port: int) -> "subprocess.Popen[bytes]":
    """With no federation."""
    settings = {
        "server_name": "lab",
        "report_stats": False,
        "listeners": [
            {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http", "resources": [{"names": ["client"]}]}
        ],
        "database": {"name": "sqlite3", "args": {"database": "synapse.db"}},
        "federation_domain_whitelist": [],
        "trusted_key_servers": [],
        "enable_registration": True,
        "enable_registration_without_verification": True,
    }
    (home.root / "synapse.yaml").write_text(json.dumps(settings))
    command = [sys.executable, "-m", "synapse.app.homeserver", "-c", "synapse.yaml"]
    subprocess.run([*command, "--generate-keys"], cwd=home.root, check=True, capture_output=True)
    return subprocess.Popen(command, cwd=home.root, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def converse(home: Home, url: str) -> bool:
    api = f"{url}/_matrix/client/v3"
    wait_for(lambda: call(f"{url}/_matrix/client/versions"))
    account = {"password": uuid.uuid4().hex, "auth": {"type": "m.login.dummy"}}
    home.env["BOT"], ann = (
        call(f"{api}/register", account | {"username": name})["access_token"] for name in ("bot", "ann")
    )
    home.run("gateway", "setup", "matrix", "--token", "env:BOT", "--api-url", url, "--allow", "@ann:lab")
    (home.work / "old.log").write_text("stale\n")
    with Server(home):
        room = f"{api}/rooms/" + call(f"{api}/createRoom", {"invite": ["@bot:lab"], "is_direct": True}, ann)["room_id"]
        wait_for(lambda: "@bot:lab" in call(f"{room}/joined_members", token=ann)["joined"])

        def answer() -> str:
            last = call(f"{room}/messages?dir=b&limit=1", token=ann)["chunk"][0]
            text: str = last["content"].get("m.new_content", last["content"]).get("body", "")
            return text if last["sender"] == "@bot:lab" and not text.endswith(" …") else ""

        def ask(text: str, **more: Any) -> str:
            call(f"{room}/send/m.room.message/{uuid.uuid4()}", {"msgtype": "m.text", "body": text} | more, ann, "PUT")
            said: str = wait_for(answer)
            print(f"› {text}\n{said}\n", flush=True)
            return said

        headers = {"Authorization": f"Bearer {ann}", "Content-Type": "text/plain"}
        upload = urllib.request.Request(
            f"{url}/_matrix/media/v3/upload", b"The freezer is set to -72 degrees.", headers
        )
        file = {"msgtype": "m.file", "filename": "note.txt", "url": json.load(DIRECT.open(upload))["content_uri"]}
        is_read = "-72" in ask("What is the freezer set to?", **file)
        is_asked = "yes or no" in ask("delete old.log") and (home.work / "old.log").exists()
        ask("yes")
        return is_read and is_asked and not (home.work / "old.log").exists()


def main() -> None:
    home, port = Home(), free_port()
    with homeserver(home, port) as synapse:
        try:
            verdict(converse(home, f"http://127.0.0.1:{port}"))
        finally:
            synapse.terminate()


if __name__ == "__main__":
    main()
