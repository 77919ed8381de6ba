"""Evidence-turn recall@10 on LoCoMo, categories 1 to 4: locomo.py LOCOMO10_JSON

Each conversation gets a home of its own. A question's recall is the share of its evidence turns among ten results.
"""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from statistics import mean
from typing import Any

from common import Home, verdict


def recalls(sample: dict[str, Any]) -> list[float]:
    """The recall of each question that names a real turn."""
    home, talk = Home(), sample["conversation"]
    sessions, turns = [], []
    for key in filter(re.compile(r"session_\d+").fullmatch, talk):
        started = datetime.strptime(talk[f"{key}_date_time"], "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
        roles = {talk["speaker_a"]: "user", talk["speaker_b"]: "assistant"}
        messages = [
            {"role": roles[turn["speaker"]], "name": turn["speaker"], "content": turn["text"]} for turn in talk[key]
        ]
        sessions.append({"title": key, "started_at": started.isoformat(), "messages": messages})
        turns += [turn["dia_id"] for turn in talk[key]]
    home.add(sessions)
    shares = []
    for question in sample["qa"]:
        evidence = set(question["evidence"]) & set(turns)
        if evidence and question["category"] <= 4:
            found = home.run("memory", "search", question["question"], "--limit", "10")
            shares.append(len(evidence & {turns[hit["message"] - 1] for hit in found}) / len(evidence))
    return shares


def main() -> None:
    """Prints the recall of each half, and of all."""
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(recalls, json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))))
    for name, part in [("first five, tuned on", results[:5]), ("last five", results[5:]), ("all", results)]:
        shares = [share for conversation in part for share in conversation]
        print(f"{name}: {mean(shares):.3f} over {len(shares)} questions")
    verdict(mean(shares) >= 0.79)


if __name__ == "__main__":
    main()
