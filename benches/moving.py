"""Hestia away from its checkout. `airgap` and `workers` make network namespaces, and so take root on Linux.

moving.py airgap | workers | hermes HOME EXPECTED.json | archive PROGRAM
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from common import MODEL, PROGRAM, Home, verdict

QUESTIONS = [
    "Explain how tides work.",
    "List the planets in order.",
    "Write a Python function that reverses a string.",
    "Who was Ada Lovelace?",
]


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


@contextmanager
def namespace(name: str) -> Iterator[list[str]]:
    """How to start the program in a network that has nothing."""
    ip(f"netns add {name}")
    try:
        yield ["ip", "netns", "exec", name, PROGRAM]
    finally:
        ip(f"netns del {name}")


def replies(home: Home, texts: list[str], tokens: int) -> Any:
    asked = [[{"messages": [{"role": "user", "content": text}], "max_tokens": tokens}] for text in texts]
    return [reply for (reply,) in home.run("bench", "replies", MODEL, piped=json.dumps(asked))]


def airgap() -> bool:
    outside = Home()
    bundle = outside.work / "lab.tar"
    outside.run("bundle", "export", str(bundle), "--model", MODEL)

    def flip() -> None:
        with bundle.open("r+b") as file:
            file.seek(bundle.stat().st_size // 2)
            (byte,) = file.read(1)
            file.seek(-1, 1)
            file.write(bytes([byte ^ 1]))

    with namespace("hestia-gap") as program:
        lab = Home(program)
        lab.env["HESTIA_MODELS"] = str(lab.root / "models")
        flip()
        refusal = lab.run("bundle", "import", str(bundle), may_fail=True).get("error")
        written = [path for path in lab.root.rglob("*") if path.is_file()]
        print(f"With a flipped byte: {refusal}\nIt has written {len(written)} files.")
        flip()
        lab.run("bundle", "import", str(bundle))
        (lab.work / "freezers.md").write_text("# Freezers\n\nThe sample freezer is kept at -72 degrees.\n")
        (lab.work / "visitors.md").write_text("# Visitors\n\nVisitors sign in at the east desk.\n")
        lab.run("library", "add", ".")
        reply = lab.run("ask", "At what temperature is the sample freezer kept?")
    print(reply["model"], reply["answer"], reply["citations"], sep="\n")
    is_cited = any(one["path"].endswith("freezers.md") for one in reply["citations"])
    return bool(refusal) and not written and "-72" in reply["answer"] and is_cited


def workers() -> bool:
    with ExitStack() as stack:
        home, started = Home(stack.enter_context(namespace("hestia-0"))), []
        for at in (1, 2):
            program = stack.enter_context(namespace(f"hestia-{at}"))
            ip(f"-n hestia-0 link add to{at} type veth peer name back netns hestia-{at}")
            for where, link, end in [(0, f"to{at}", 1), (at, "back", 2)]:
                ip(f"-n hestia-{where} address add 10.9.{at}.{end}/24 dev {link}")
                ip(f"-n hestia-{where} link set {link} up")
            command = [*program, "worker", "--host", f"10.9.{at}.2"]
            started.append(stack.enter_context(subprocess.Popen(command, env=home.env, stderr=subprocess.DEVNULL)))
            stack.callback(started[-1].kill)
        home.run("config", "set", "engine.context", "2048")
        alone = replies(home, QUESTIONS, 40)
        home.run("config", "set", "engine.rpc", '["10.9.1.2:50052", "10.9.2.2:50052"]')
        same = 0
        for one, split in zip(alone, replies(home, QUESTIONS, 40), strict=True):
            same += one["text"] == split["text"]
            if one["text"] != split["text"]:
                print(f"Alone: {one['text']!r}\nSplit: {split['text']!r}")
        print(f"{same} of {len(alone)} replies of up to 40 tokens are the same.", flush=True)

        ask = ["ask", "--model", MODEL, "--no-tools"]
        session = home.run(*ask, "My locker is number 417.")["session"]
        story = [*home.program, *ask, "--session", session, "Write a very long story, in ten chapters."]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            story, cwd=home.work, env=home.env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True
        ) as asking:
            # It names the model once that is loaded, and prints the answer only when it is whole.
            assert asking.stderr and asking.stderr.readline()
            time.sleep(10)
            ip("-n hestia-2 link set back down")
            began = time.monotonic()
            error = asking.communicate()[1]
        print(f"{time.monotonic() - began:.0f} s after a cable is pulled, status {asking.returncode}: {error.strip()}")
        home.run("config", "set", "engine.rpc", "[]")
        answer = home.run(*ask, "--session", session, "What is my locker's number?")["answer"]
        print(f"Resumed on one machine: {answer}")
    # One may part ways at a near-tie.
    return same >= len(alone) - 1 and asking.returncode == 1 and "was lost" in error and "417" in answer


def hermes(folder: str, expected: str) -> bool:
    home, wanted = Home(), json.loads(Path(expected).read_text())
    first, second = (home.run("import", "hermes", str(Path(folder).resolve())) for _ in range(2))
    notes, sessions = home.run("memory", "show"), home.run("session", "list")
    counts = {
        "sessions": len(sessions),
        "visible_messages": sum(one["messages"] for one in sessions),
        "memory_entries": len(notes["memory"]),
        "user_entries": len(notes["user"]),
        "skills": first["added"]["skills"],
        "cron_jobs": sum(job["paused"] for job in home.run("cron", "list")),
        "profiles": len(home.run("profile", "list")) - 1,
    }
    found = [
        home.run("memory", "search", one["phrase"])[0]["title"] == one["session_title"] for one in wanted["search"]
    ]
    undone = wanted["undone_only_phrase"]
    is_gone = all(undone not in hit["text"].lower() for hit in home.run("memory", "search", undone))
    print(f"{counts}\n{sum(found)} of {len(found)} searches find their session. A second run adds {second['added']}.")
    is_whole = {one["title"]: one["messages"] for one in sessions} == wanted["visible_messages_by_session"]
    return counts == wanted["counts"] and is_whole and all(found) and is_gone and not second["added"]


def archive(program: str) -> bool:
    """Its speed over the native build's, in turns."""
    text = " ".join(f"Run {at} gave {at * 37 % 101} counts." for at in range(40)) + " Now explain how tides work."
    ratios: dict[str, list[float]] = {"prefill": [], "decode": []}
    for _ in range(5):
        native, portable = (replies(Home([one]), [text], 96)[0] for one in (PROGRAM, str(Path(program).resolve())))
        for work, tokens in [("prefill", "prompt_tokens"), ("decode", "generated_tokens")]:
            ratios[work].append(portable[tokens] / portable[f"{work}_s"] / native[tokens] * native[f"{work}_s"])
    for work, all_of in ratios.items():
        print(f"{work}: {statistics.median(all_of):.2f} ({min(all_of):.2f}-{max(all_of):.2f})")
    return all(statistics.median(all_of) >= 0.9 for all_of in ratios.values())


if __name__ == "__main__":
    checks: dict[str, Any] = {check.__name__: check for check in (airgap, workers, hermes, archive)}
    if not sys.argv[1:] or sys.argv[1] not in checks:
        sys.exit(__doc__)
    verdict(checks[sys.argv[1]](*sys.argv[2:]))
