"""An Ollama server of its own, on loopback, with one GGUF file."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any


@dataclass
class Ollama:
    address: str
    pid: int
    options: dict[str, Any]

    def post(self, **body: Any) -> Any:
        request = urllib.request.Request(f"http://{self.address}/api/generate", json.dumps(body).encode())
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)

    def generate(self, prompt: str, tokens: int) -> Any:
        options = {**self.options, "num_predict": tokens}
        return self.post(model="peer", prompt=prompt, raw=True, stream=False, keep_alive="1h", options=options)

    def runners(self) -> list[int]:
        found = subprocess.run(["pgrep", "-P", str(self.pid)], capture_output=True, text=True, check=False)
        return [int(pid) for pid in found.stdout.split()]

    def unload(self) -> None:
        self.post(model="peer", keep_alive=0)
        while self.runners():
            time.sleep(0.1)

    def peak_bytes(self) -> int:
        """Of the process that runs the model, plus what the server has now."""
        fields = [(self.pid, "VmRSS:")] + [(pid, "VmHWM:") for pid in self.runners()]
        return sum(1024 * int(Path(f"/proc/{pid}/status").read_text().split(key)[1].split()[0]) for pid, key in fields)


@contextmanager
def serve(program: str, gguf: str, options: dict[str, Any]) -> Iterator[Ollama]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    with TemporaryDirectory() as home:
        env = {**os.environ, "HOME": home, "OLLAMA_HOST": address, "OLLAMA_MODELS": home, "OLLAMA_NO_CLOUD": "1"}
        Path(home, "Modelfile").write_text(f"FROM {gguf}\n")
        server = subprocess.Popen([program, "serve"], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            while subprocess.run([program, "list"], env=env, capture_output=True, check=False).returncode:
                if server.poll() is not None:
                    raise RuntimeError("Ollama did not start")
                time.sleep(0.3)
            subprocess.run([program, "create", "peer"], env=env, cwd=home, capture_output=True, check=True)
            yield Ollama(address, server.pid, options)
        finally:
            server.terminate()
            server.wait()
