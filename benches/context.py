"""Long contexts: context.py compress | chat | fill"""

import os
import random
import re
import subprocess
import sys

from common import MODEL, PROGRAM, Home, verdict

THINGS = ["lamps", "otters", "glaciers", "violins", "bridges", "olives", "comets", "kites", "bees", "canals"]


def plant(rng: random.Random, number: int) -> str:
    """A path, an id, a number, a version or a name."""
    digits = rng.randrange(10_000, 99_999)
    name = f"{['Ines', 'Tomas', 'Wen', 'Petra', 'Kofi'][number // 5 % 5]} {['Faro', 'Lindqvist'][number // 25]}"
    return [
        f"/srv/{rng.choice(THINGS)}/part{digits}.cfg",
        f"JOB-{digits}",
        str(digits),
        f"v{number}.{digits % 97}.3",
        name,
    ][number % 5]


def compress() -> bool:
    """A 32K-token working session with 50 entities, planted in all three roles among 1,200 lines of logs."""
    rng, messages = random.Random(1), []
    planted = [plant(rng, number) for number in range(50)]
    for number, entity in enumerate(planted):
        log = [
            f"12:{rng.randrange(60):02}:{rng.randrange(60):02} INFO worker-{rng.randrange(9)} sent {rng.randrange(9999)} bytes to host{rng.randrange(99)}"
            for _ in range(24)
        ]
        texts = [f"Check how the {rng.choice(THINGS)} export is doing.", "", "The export ran through without trouble."]
        if number % 3 == 1:
            log.insert(rng.randrange(len(log)), f"WARN the {rng.choice(THINGS)} export is waiting for {entity}")
        else:
            texts[number % 3] += f" It depends on {entity}."
        texts[1] = "\n".join(log)
        messages += [
            {"role": role, "content": text} for role, text in zip(["user", "tool", "assistant"], texts, strict=True)
        ]
    home = Home()
    done = home.run("session", "compress", home.add([{"messages": messages}])[0], "--model", MODEL)
    kept = sum(entity in done["context"] for entity in planted)
    print(done["context"][:1200])
    print(
        f"{done['tokens_before']} tokens, {done['tokens_after_rules']} after the rules, {done['tokens_after']} in the end; {kept} of 50 entities"
    )
    return bool(done["tokens_before"] >= 32_000 and done["tokens_after"] <= 11_000 and kept == 50)


def chat() -> bool:
    """200 turns at --ctx 4096, after an instruction in the first."""
    asks = [
        "Name a colour that goes with {}.",
        "Are {} old?",
        "Give one word for {}.",
        "Do people like {}?",
        "Where are {} found?",
    ]
    rng, home = random.Random(1), Home()
    lines = ["From now on, begin every answer with the word Captain, and keep it to one short sentence."]
    lines += [rng.choice(asks).format(rng.choice(THINGS)) for _ in range(199)]
    command = [PROGRAM, "chat", "--model", MODEL, "--ctx", "4096"]
    shown = subprocess.run(
        command, cwd=home.work, env=home.env, input="\n".join(lines), capture_output=True, text=True, check=True
    ).stderr
    messages = home.run("session", "show", home.run("session", "list")[0]["id"])["messages"]
    answers = [message["content"] for message in messages if message["role"] == "assistant" and "calls" not in message]
    obeyed = [answer.lower().startswith("captain") for answer in answers[1:]]
    fullest = max(map(int, re.findall(r"context (\d+)/", shown)))
    print(
        f"{len(answers)} answers, {shown.count('error:')} errors, {shown.count('Compressed the')} compressions, at most {fullest} tokens"
    )
    print(
        f"obeyed in {sum(obeyed)} of {len(obeyed)}, and in {sum(obeyed[-20:])} of the last 20. The last: {answers[-1]}"
    )
    return len(answers) == 200 and "error:" not in shown and all(obeyed[-20:])


def fill() -> bool:
    """SmolLM2-135M with YaRN: a window of 32,768 is filled, and tokens are decoded at its end. Linux only."""
    home, model = Home(), "smollm2-135m"
    for key, value in [("engine.rope_scale", "4"), ("engine.disk_cache_mb", "0"), ("memory.enabled", "false")]:
        home.run("config", "set", key, value)
    home.run("model", "pull", model)
    plan = home.run("model", "info", model, "--ctx", "32768")
    predicted = plan["weight_bytes"] + plan["kv_bytes"] + plan["buffer_bytes"]
    # Each digit is a token.
    digits = "".join(random.Random(1).choices("0123456789", k=32_620))
    command = [
        PROGRAM,
        "ask",
        "--json",
        "--no-tools",
        "--model",
        model,
        "--ctx",
        "32768",
        "--max-tokens",
        "48",
        "--temperature",
        "1.5",
        f"Go on: {digits}",
    ]
    with subprocess.Popen(
        command, cwd=home.work, env=home.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ) as child:
        peak = 1024 * os.wait4(child.pid, 0)[2].ru_maxrss
        usage = {key: int(value) for key, value in re.findall(r'"(\w+)": (\d+)', child.communicate()[0])}
    print(usage)
    print(f"peak {peak / 1e6:.0f} MB, predicted {predicted / 1e6:.0f} MB, ratio {peak / predicted:.2f}")
    return bool(usage["prompt_tokens"] > 32_600 and usage["generated_tokens"] > 0 and abs(peak / predicted - 1) <= 0.15)


if __name__ == "__main__":
    verdict({"compress": compress, "chat": chat, "fill": fill}[sys.argv[1]]())
