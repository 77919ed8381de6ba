"""Other engines' servers, each on loopback with one GGUF file."""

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
from typing import Any, Protocol

# Each is tried, and the fastest on a usual turn is kept.
FLAGS = {
    "llama-server": [["-fa", "on"], ["-fa", "off"], ["-fa", "on", "--no-repack"]],
    "ik": [["-fa", "on"], ["-fa", "on", "-rtr"]],
}


class Peer(Protocol):
    def generate(self, prompt: str, tokens: int) -> dict[str, float]:
        """Counts and seconds, under the names that `hestia bench replies` gives them."""


def call(address: str, path: str, body: Any = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"http://{address}{path}", data, {"content-type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.load(reply)


def spare_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return int(spare.getsockname()[1])


@dataclass
class LlamaServer:
    address: str

    def generate(self, prompt: str, tokens: int) -> dict[str, float]:
        body = {"prompt": prompt, "n_predict": tokens, "temperature": 0, "cache_prompt": True, "ignore_eos": True}
        reply = call(self.address, "/completion", body)
        timings = reply["timings"]
        return {
            "prompt_tokens": reply["tokens_evaluated"],
            "cached_tokens": reply["tokens_evaluated"] - timings["prompt_n"],
            "prefill_s": timings["prompt_ms"] / 1e3,
            "generated_tokens": timings["predicted_n"],
            "decode_s": timings["predicted_ms"] / 1e3,
        }


@contextmanager
def serve_with(command: list[str]) -> Iterator[LlamaServer]:
    port = spare_port()
    server = subprocess.Popen([*command, "--port", str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while True:
            try:
                call(f"127.0.0.1:{port}", "/health")
                break
            except OSError:
                if server.poll() is not None:
                    raise RuntimeError(f"{' '.join(command)} did not start") from None
                time.sleep(0.3)
        yield LlamaServer(f"127.0.0.1:{port}")
    finally:
        server.kill()
        server.wait()


@contextmanager
def serve_fastest(command: list[str], choices: list[list[str]], prompt: str) -> Iterator[LlamaServer]:
    def seconds(flags: list[str]) -> float:
        with serve_with(command + flags) as server:
            reply = server.generate(prompt, 32)
        print(f"{command[0]} {' '.join(flags)}: {reply['prefill_s']:.2f} s to read, {reply['decode_s']:.2f} s to write")
        return reply["prefill_s"] + reply["decode_s"]

    with serve_with(command + min(choices, key=seconds)) as server:
        yield server


@dataclass
class Ollama:
    address: str
    pid: int
    options: dict[str, Any]

    def post(self, **body: Any) -> Any:
        return call(self.address, "/api/generate", body)

    def generate(self, prompt: str, tokens: int) -> dict[str, float]:
        options = {**self.options, "num_predict": tokens}
        reply = self.post(model="peer", prompt=prompt, raw=True, stream=False, keep_alive="1h", options=options)
        return {
            "prompt_tokens": reply["prompt_eval_count"],
            "cached_tokens": 0,
            "prefill_s": reply["prompt_eval_duration"] / 1e9,
            "generated_tokens": reply.get("eval_count", 0),
            "decode_s": reply.get("eval_duration", 0) / 1e9,
        }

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
    address = f"127.0.0.1:{spare_port()}"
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
