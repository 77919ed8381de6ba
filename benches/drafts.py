"""What a second source of drafts gains: the speed of a turn with one of the engine's settings, over that with another.

benches/drafts.py 'draft_head = true' 'draft_head = false'
"""

import json
import statistics
import sys
from typing import Any

from common import MODEL, Home, verdict
from compare import TOPICS, WORDS, essay, rate

ROUNDS = 4


def turn(setting: str, nth: int) -> Any:
    """A prompt of about 700 tokens and a reply of 160, in a process that has answered once."""
    home = Home()
    (home.root / "home").mkdir()
    (home.root / "home/config.toml").write_text(f"[engine]\ncontext = 4096\n{setting}\n[sampling]\ntemperature = 0.0\n")
    request = {"raw": essay(" ".join(WORDS[nth * 7 :][:560]) + "\n\n", nth % len(TOPICS)), "max_tokens": 160}
    return home.run("bench", "replies", MODEL, piped=json.dumps([[{"raw": "Hello", "max_tokens": 2}], [request]]))[1][0]


def main(setting: str, other: str) -> bool:
    pairs = [(turn(setting, nth), turn(other, nth)) for nth in range(ROUNDS)]
    ratios = {
        "writing": [rate(own) / rate(plain) for own, plain in pairs],
        "reading": [plain["prefill_s"] / own["prefill_s"] for own, plain in pairs],
        "the whole turn": [
            (plain["prefill_s"] + plain["decode_s"]) / (own["prefill_s"] + own["decode_s"]) for own, plain in pairs
        ],
    }
    for work, all_of in ratios.items():
        print(f"{work}: {statistics.median(all_of):.2f} ({min(all_of):.2f}-{max(all_of):.2f})")
    is_same = all(own["text"] == plain["text"] for own, plain in pairs)
    print(f"the same text: {is_same}, of {[own['generated_tokens'] for own, _ in pairs]} tokens")
    return is_same and statistics.median(ratios["the whole turn"]) >= 1


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    verdict(main(*sys.argv[1:]))
