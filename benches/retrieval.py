"""The library's search: retrieval.py scifact FOLDER | cmrc DEV_JSON | scale SCIFACT_FOLDER"""

import json
import math
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from common import PROGRAM, Home, verdict


def lines(path: Path) -> list[Any]:
    """The values of a JSON Lines file."""
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def rankings(texts: dict[str, str], queries: list[str]) -> list[list[str]]:
    """Adds each text as a file of its name, and gives the best ten names for each query."""
    home = Home()
    for name, text in texts.items():
        (home.work / f"{name}.txt").write_text(text, encoding="utf-8")
    home.run("library", "add", ".")

    def search(query: str) -> list[str]:
        hits = home.run("library", "search", "--limit", "20", "--", query)
        return list(dict.fromkeys(Path(hit["path"]).stem for hit in hits))[:10]

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(search, queries))


def scifact(folder: Path) -> bool:
    """nDCG@10 on the test queries."""
    relevant: dict[str, set[str]] = {}
    for line in (folder / "qrels/test.tsv").read_text(encoding="utf-8").splitlines()[1:]:
        query, paper, _ = line.split("\t")
        relevant.setdefault(query, set()).add(paper)
    queries = {query["_id"]: query["text"] for query in lines(folder / "queries.jsonl")}
    texts = {paper["_id"]: f"{paper['title']}\n\n{paper['text']}" for paper in lines(folder / "corpus.jsonl")}
    gains = [1 / math.log2(rank + 2) for rank in range(10)]
    scores = [
        sum(gains[rank] for rank, paper in enumerate(found) if paper in wanted) / sum(gains[: len(wanted)])
        for wanted, found in zip(relevant.values(), rankings(texts, [queries[id] for id in relevant]), strict=True)
    ]
    print(f"nDCG@10 {sum(scores) / len(scores):.4f} over {len(scores)} queries")
    return sum(scores) / len(scores) >= 0.73


def cmrc(path: Path) -> bool:
    """Passage recall@1, with no titles."""
    parts = [part for entry in json.loads(path.read_text(encoding="utf-8"))["data"] for part in entry["paragraphs"]]
    asked = [(str(number), each["question"]) for number, part in enumerate(parts) for each in part["qas"]]
    found = rankings({str(number): part["context"] for number, part in enumerate(parts)}, [text for _, text in asked])
    right = [names[:1] == [name] for (name, _), names in zip(asked, found, strict=True)]
    half = len(right) // 2
    print(f"recall@1 {sum(right) / len(right):.4f} over {len(right)} questions")
    print(f"first half, tuned on: {sum(right[:half]) / half:.4f}; second: {sum(right[half:]) / len(right[half:]):.4f}")
    return sum(right) / len(right) >= 0.96


def timed(home: Home, *arguments: str) -> tuple[float, float]:
    """A command's seconds, and its peak memory in MB. Linux only."""
    began = time.monotonic()
    command = ["/usr/bin/time", "-f", "%M", PROGRAM, "library", "add", *arguments]
    done = subprocess.run(command, cwd=home.work, env=home.env, capture_output=True, text=True, check=True)
    return time.monotonic() - began, int(done.stderr.split()[-1]) / 1e3


def scale(folder: Path) -> bool:
    """5,000 and 50,000 documents, each of twelve sentences drawn from the abstracts."""
    sentences = [each for paper in lines(folder / "corpus.jsonl") for each in paper["text"].split(". ")]
    rng, results = random.Random(1), []
    for size in (5000, 50_000):
        home = Home()
        for number in range(size):
            (home.work / str(number // 250)).mkdir(exist_ok=True)
            (home.work / f"{number // 250}/{number}.txt").write_text(". ".join(rng.choices(sentences, k=12)), "utf-8")
        os.sync()
        first, peak = timed(home, "--keywords-only", ".")
        again = sorted(timed(home, "--keywords-only", ".")[0] for _ in range(3))[1]
        print(f"{size} documents: {first:.1f} s, peak {peak:.0f} MB; again {again:.3f} s, {100 * again / first:.1f}%")
        results.append((first, peak, again / first))
    sample = Home()
    seconds, peak = timed(sample, str(home.work / "0"))
    print(f"with vectors, a sample of 250: {250 / seconds:.0f} documents a second, peak {peak:.0f} MB")
    growth, memory = (results[1][at] / results[0][at] for at in (0, 1))
    print(f"ten times the documents: {growth:.1f} times the time, {memory:.2f} times the memory")
    return growth <= 12 and memory <= 1.5 and results[1][2] < 0.02


if __name__ == "__main__":
    verdict({"scifact": scifact, "cmrc": cmrc, "scale": scale}[sys.argv[1]](Path(sys.argv[2])))
