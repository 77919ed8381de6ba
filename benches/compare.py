"""Hestia against other engines, against the machine's limits, and against itself without its shortcuts. See scripts/compare."""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from common import MODEL, PROGRAM, Home, verdict
from peer import FLAGS, Ollama, Peer, serve, serve_fastest

ROOT = Path(__file__).resolve().parents[1]
DEPTH = 8192
CONTEXT = DEPTH + 2048
SYSTEM = "You are a helpful assistant."
WORDS = (ROOT / "src/ops/bench/text.txt").read_text().split(" ") * 24
TOPICS = ["why the sea is salty", "how bees find flowers", "what makes a good map", "how a kettle works"]
REWRITE = """```python
import csv
import sys


def site_means(path):
    \"\"\"The mean value for each site, leaving out rows without a value.\"\"\"
    totals = {}
    counts = {}
    with open(path, newline="") as file:
        for row in csv.DictReader(file):
            if not row["value"]:
                continue
            site = row["site"]
            totals[site] = totals.get(site, 0.0) + float(row["value"])
            counts[site] = counts.get(site, 0) + 1
    return {site: totals[site] / counts[site] for site in counts}


def main():
    if len(sys.argv) != 2:
        sys.exit("Give the name of one CSV file.")
    for site, mean in sorted(site_means(sys.argv[1]).items()):
        print(f"{site}: {mean:.2f}")


if __name__ == "__main__":
    main()
```

Rename the function site_means to mean_by_site, and change the column "value" to "reading". Give the whole updated file."""
# About the file's length, which leaves out any remarks after it.
REWRITE_TOKENS = 220
FIELDS = {"instrument": {"type": "string"}, "date": {"type": "string"}, "hours": {"type": "integer"}}
TOOL = [
    "book_instrument",
    "Book a lab instrument, such as the centrifuge, on a date for some hours.",
    {"type": "object", "properties": FIELDS, "required": list(FIELDS)},
]

# Each row's name, the two figures whose ratio it is, their unit, and the least that the ratio may be.
TARGETS = [
    ("Reading 1,024 tokens, against Ollama", "prefill", "ollama prefill", "tokens/s", 2.0),
    ("The same, against ik_llama.cpp", "prefill", "ik prefill", "tokens/s", 1.05),
    ("The same, against llama-server", "prefill", "llama-server prefill", "tokens/s", 1.0),
    ("The same, against the processor's multiply-adds", "prefill", "limit prefill", "tokens/s", 0.0),
    ("Free prose, against the fastest peer", "prose", "best prose", "tokens/s", 1.0),
    ("The same, against the memory's bandwidth", "prose", "limit prose", "tokens/s", 0.0),
    ("Reading at a depth of 8,192, against the fastest peer", "deep prefill", "best deep prefill", "tokens/s", 1.0),
    ("Free prose at that depth, against the fastest peer", "deep prose", "best deep prose", "tokens/s", 1.0),
    ("Rewriting a file, against Ollama", "rewrite", "ollama rewrite", "tokens/s", 3.0),
    ("A tool call, token by token against batched", "slow call", "call", "s", 1.3),
    ("First token of a resumed session, Ollama against the engine", "ollama resume", "resume", "s", 30.0),
    ("The same, against all of `hestia ask`", "ollama resume", "ask resume", "s", 30.0),
    ("Four requests at once, against one", "four", "one", "tokens/s", 1.8),
    ("Peak memory, Ollama against all of `hestia ask`", "ollama memory", "ask memory", "GB", 1.0),
]
Figures = dict[str, float]


def chat(text: str) -> list[dict[str, str]]:
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]


def chatml(messages: list[dict[str, str]], opening: str = "") -> str:
    """With an opening, a model that would think does not."""
    turns = "".join(f"<|im_start|>{one['role']}\n{one['content']}<|im_end|>\n" for one in messages)
    return f"{turns}<|im_start|>assistant\n{opening}"


def prose(topic: str) -> list[dict[str, str]]:
    return chat(f"Write a long essay on {topic}.")


def rate(reply: Any) -> float:
    return float(reply["generated_tokens"] / reply["decode_s"])


def essay(before: str, turn: int) -> str:
    return chatml(chat(f"{before}Write a long essay on {TOPICS[turn % len(TOPICS)]}."), "An essay.\n\nIt")


def reading_rate(reply: Any) -> float:
    return float((reply["prompt_tokens"] - reply["cached_tokens"]) / reply["prefill_s"])


def with_best(name: str, own: float, others: Figures) -> Figures:
    best = {f"best {name}": max(others.values())} if others else {}
    return {name: own, **{f"{peer} {name}": value for peer, value in others.items()}, **best}


class Hestia(Home):
    def __init__(self, threads: int, shortcuts: bool) -> None:
        super().__init__()
        engine = f"context = {CONTEXT}\nthreads = {threads}\nspeculate = {shortcuts}\nbatch_forced = {shortcuts}"
        settings = f"[engine]\n{engine.lower()}\n[sampling]\nrepeat_penalty = 1.0\n[compression]\nthreshold = 1.0\n"
        (self.root / "home").mkdir()
        (self.root / "home/config.toml").write_text(settings)

    def rounds(self, *rounds: list[dict[str, Any]]) -> Any:
        return self.run("bench", "replies", MODEL, piped=json.dumps(rounds))

    def warm_reply(self, **request: Any) -> Any:
        """In a new process, after a first short reply, as a server would be."""
        return self.rounds([{"messages": chat("Hello"), "max_tokens": 2}], [request])[1][0]

    def ask(self, session: str, text: str) -> tuple[Any, int]:
        """Its usage, and its peak of memory."""
        command = [PROGRAM, "ask", "--json", "--model", MODEL, "--max-tokens", "8", "--session", session, text]
        with open(self.root / "reply", "w+") as out:
            child = subprocess.Popen(
                command, cwd=self.work, env=self.env, stdin=subprocess.DEVNULL, stdout=out, stderr=subprocess.DEVNULL
            )
            peak = os.wait4(child.pid, 0)[2].ru_maxrss * 1024
        return json.loads((self.root / "reply").read_text())["usage"], peak


class Contest:
    """Each `measure_` method runs every side once, one straight after another."""

    def __init__(self, peers: dict[str, Peer], model: Any, args: argparse.Namespace) -> None:
        self.peers, self.model, self.args = peers, model, args
        self.fast, self.slow = Hestia(model["threads"], not args.no_drafts), Hestia(model["threads"], False)
        self.session = ""
        self.same_text = True

    @property
    def ollama(self) -> Ollama:
        peer = self.peers["ollama"]
        assert isinstance(peer, Ollama)
        return peer

    def limits(self) -> list[float]:
        """Tokens a second, were every weight multiplied once, or read once, at the machine's best."""
        found = json.loads(subprocess.check_output([self.args.limits, self.model["path"], str(self.model["threads"])]))
        print(f"  {found['multiply_adds'] / 1e9:.0f} G multiply-adds and {found['bytes'] / 1e9:.1f} GB a second")
        return [found["multiply_adds"] / found["weights"], found["bytes"] / self.model["weight_bytes"]]

    def measure_prefill(self, turn: int) -> Figures:
        prompt = chatml(chat(" ".join(WORDS[turn * 7 : turn * 7 + 858])))
        ours, theirs = self.fast.warm_reply(raw=prompt, max_tokens=1), {}
        for name, peer in self.peers.items():
            peer.generate(chatml(chat("Hello")), 2)
            reply = peer.generate(prompt, 1)
            assert abs(ours["prompt_tokens"] - reply["prompt_tokens"]) <= 1, f"{name} has read another prompt"
            theirs[name] = reading_rate(reply)
        print(f"  {ours['prompt_tokens']} tokens")
        return {**with_best("prefill", reading_rate(ours), theirs), "limit prefill": self.limits()[0]}

    def measure_prose(self, turn: int) -> Figures:
        prompt = essay("", turn)
        ours = rate(self.fast.warm_reply(raw=prompt, max_tokens=96))
        theirs = {name: rate(peer.generate(prompt, 96)) for name, peer in self.peers.items()}
        theirs["bare"] = float(
            subprocess.check_output([self.args.bare, self.model["path"], str(self.model["threads"]), "96", prompt])
        )
        return {**with_best("prose", ours, theirs), "limit prose": self.limits()[1]}

    def measure_depth(self, turn: int) -> Figures:
        """Every side reads the same start once, and keeps it. Ollama does not say how much of a prompt it had."""
        peers = {name: peer for name, peer in self.peers.items() if name != "ollama"}
        start = " ".join(WORDS[:7150])
        if turn == 0:
            self.fast.rounds([{"raw": chatml(chat(start)), "max_tokens": 1, "session": "deep"}])
            for peer in peers.values():
                peer.generate(chatml(chat(start)), 1)
        prompt = essay(f"{start}\n\n{' '.join(WORDS[turn * 7 :][:200])}\n\n", turn)
        ours = self.fast.rounds([{"raw": prompt, "max_tokens": 64, "session": "deep"}])[0][0]
        theirs = {name: peer.generate(prompt, 64) for name, peer in peers.items()}
        print(f"  {ours['prompt_tokens']} tokens, of which {ours['cached_tokens']} were cached")
        return {
            **with_best("deep prefill", reading_rate(ours), {name: reading_rate(one) for name, one in theirs.items()}),
            **with_best("deep prose", rate(ours), {name: rate(one) for name, one in theirs.items()}),
        }

    def measure_rewrite(self, turn: int) -> Figures:
        prompt = chatml(chat(REWRITE), "```python\n")
        ours = self.fast.warm_reply(raw=prompt, max_tokens=REWRITE_TOKENS)
        assert "mean_by_site" in ours["text"], "the file was only copied"
        if turn == 0:
            self.same_text = ours["text"] == self.slow.warm_reply(raw=prompt, max_tokens=REWRITE_TOKENS)["text"]
            print(f"  {ours['generated_tokens']} tokens in {ours['batches']} batches; the same text: {self.same_text}")
        return {"rewrite": rate(ours), "ollama rewrite": rate(self.ollama.generate(prompt, REWRITE_TOKENS))}

    def measure_call(self, turn: int) -> Figures:
        messages = [{"role": "user", "content": f"Book the centrifuge on 2031-03-1{turn % 10} for 3 hours"}]
        fast, slow = (one.warm_reply(messages=messages, tools=[TOOL], max_tokens=99) for one in (self.fast, self.slow))
        assert fast["text"] and fast["text"] == slow["text"], "the calls differ"
        return {"call": fast["decode_s"], "slow call": slow["decode_s"]}

    def measure_together(self, _: int) -> Figures:
        requests = [{"messages": prose(topic), "max_tokens": 96} for topic in TOPICS]
        figures = {}
        for name, asked in [("one", requests[:1]), ("four", requests)]:
            warm, replies = self.fast.rounds([{"messages": chat("Hello"), "max_tokens": 2}], asked)
            seconds = max(reply["end_s"] for reply in replies) - warm[0]["end_s"]
            figures[name] = sum(reply["generated_tokens"] for reply in replies) / seconds
        return figures

    def measure_resume(self, turn: int) -> Figures:
        history = [*chat(" ".join(WORDS[:3300])), {"role": "assistant", "content": "I have read it."}]
        if not self.session:
            self.fast.rounds([{"messages": [*history, *chat("Hello")[1:]], "max_tokens": 1, "session": "long"}])
            # The agent's own prefix takes the place of some of the text.
            parts = [" ".join(WORDS[at : at + 225]) for at in range(0, 2250, 225)]
            turns = [one for part in parts for one in [{"role": "user", "content": part}, history[-1]]]
            self.session = self.fast.add([{"title": "Long", "started_at": "2030-01-01T00:00:00Z", "messages": turns}])[
                0
            ]
            self.fast.ask(self.session, "hello")
        question = ["thanks, that is all", "good, thank you", "fine, many thanks"][turn % 3]
        messages = [*history, {"role": "user", "content": question}]
        self.ollama.unload()
        ours = self.fast.rounds([{"messages": messages, "max_tokens": 1, "session": "long"}])[0][0]
        usage, peak = self.fast.ask(self.session, question)
        began = time.monotonic()
        theirs = self.ollama.generate(chatml(messages), 1)
        print(f"  {theirs['prompt_tokens']} tokens, and {usage['prompt_tokens']} for `hestia ask`")
        return {
            "ollama resume": time.monotonic() - began,
            "resume": ours["first_token_s"],
            "ask resume": usage["first_token_ms"] / 1e3,
            "ollama memory": self.ollama.peak_bytes() / 1e9,
            "ask memory": peak / 1e9,
        }


def shown(values: list[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g}-{max(values):.3g})"


def main() -> None:
    kinds = [name.removeprefix("measure_") for name in vars(Contest) if name.startswith("measure_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ollama", help="its program")
    parser.add_argument("--llama-server", help="llama.cpp's server, built for this processor")
    parser.add_argument("--ik", help="ik_llama.cpp's server, built for this processor")
    parser.add_argument("--bare", required=True)
    parser.add_argument("--limits", required=True)
    parser.add_argument("--no-drafts", action="store_true", help="for random weights, which repeat themselves")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=kinds, default=kinds)
    args = parser.parse_args()
    Home().run("model", "pull", MODEL)
    model = Home().run("model", "info", MODEL)
    if not args.ollama and {"rewrite", "resume"} & set(args.only):
        parser.error("rewrite and resume need Ollama. Leave them out with --only")
    options = {"num_thread": model["threads"], "num_ctx": CONTEXT, "temperature": 0, "repeat_penalty": 1.0}
    figures = defaultdict(list)
    with ExitStack() as stack:
        peers: dict[str, Peer] = {}
        for name, program in [("llama-server", args.llama_server), ("ik", args.ik)]:
            if program:
                command = [program, "-m", model["path"], "-t", str(model["threads"]), "-c", str(CONTEXT), "-np", "1"]
                peers[name] = stack.enter_context(serve_fastest(command, FLAGS[name], " ".join(WORDS[:150])))
        if args.ollama:
            peers["ollama"] = stack.enter_context(serve(args.ollama, model["path"], options))
        contest = Contest(peers, model, args)
        for turn in range(args.rounds):
            for kind in args.only:
                found: Figures = getattr(contest, f"measure_{kind}")(turn)
                print(f"Round {turn + 1}:", ", ".join(f"{key} {value:.3g}" for key, value in found.items()), flush=True)
                for key, value in found.items():
                    figures[key].append(value)
    print(f"\n{model['name']}, {model['threads']} threads. Medians of {args.rounds} rounds, with their range.")
    met = contest.same_text
    for name, above, below, unit, target in TARGETS:
        if figures[above] and figures[below]:
            ratios = [a / b for a, b in zip(figures[above], figures[below], strict=True)]
            met &= statistics.median(ratios) >= target
            print(
                f"{name}: {shown(ratios)} times, at least {target}; {shown(figures[above])} to {shown(figures[below])} {unit}"
            )
    verdict(met)


if __name__ == "__main__":
    main()
