"""No, half and all of a model's layers on the GPU: the same words, and how fast. See scripts/gpu-check."""

import argparse
import json
import sys
from typing import Any

from common import MODEL, Home, verdict

LISTS = ["the days of the week", "the months of the year", "the numbers from 1 to 20", "the letters from A to Z"]


def replies(model: str, layers: int) -> tuple[Any, Any]:
    """Four requests at once, with drafts; and the first again, in a new process."""
    home = Home()
    home.run("config", "set", "engine.gpu_layers", str(layers))
    home.run("config", "set", "engine.context", "1024")
    system = {"role": "system", "content": "You make short lists, and you add nothing before or after them. " * 3}
    asked = [
        {"messages": [system, {"role": "user", "content": f"List {what}."}], "max_tokens": 12, "session": f"s{at}"}
        for at, what in enumerate(LISTS)
    ]
    first, again = (home.run("bench", "replies", model, piped=json.dumps([part]))[0] for part in (asked, asked[:1]))
    return first, again[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODEL)
    parser.add_argument("--no-speed", action="store_true", help="for a software device, where speed means nothing")
    args = parser.parse_args()
    home = Home()
    home.run("model", "pull", args.model)
    plan = home.run("model", "info", args.model)
    if not plan["gpu_layers"]:
        sys.exit("This build finds no GPU. See docs/speed.md.")
    print(f"{plan['name']} is fitted to {plan['device']}, with a window of {plan['context']} tokens.", flush=True)
    splits = [0, plan["gpu_layers"] // 2, plan["gpu_layers"]]
    wanted, met = [reply["text"] for reply in replies(args.model, 0)[0]], True
    for layers in splits[1:]:
        first, again = replies(args.model, layers)
        same = sum(reply["text"] == text for reply, text in zip(first, wanted, strict=True))
        resumed = again["text"] == first[0]["text"] and again["cached_tokens"] == again["prompt_tokens"] - 1
        print(f"{layers} layers: {same} of 4 replies as on the processor; resumed from disk: {resumed}", flush=True)
        # One may part ways at a near-tie.
        met &= same >= 3 and resumed
    if not args.no_speed:
        options = ["--quants", plan["path"], "--gpu-layers", ",".join(map(str, splits)), "--depths", "0,2048"]
        for row in home.run("bench", "quant", args.model, "--quick", *options)["rows"]:
            keys = ["gpu_layers", "depth", "prefill_tps", "decode_tps", "vram_bytes", "kl_divergence", "error"]
            print(json.dumps({key: row[key] for key in keys}))
            met &= not row["error"]
    verdict(met)


if __name__ == "__main__":
    main()
