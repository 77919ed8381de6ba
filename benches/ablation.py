"""What each context provider and check is worth: ablation.py TASKS.toml [MOST [NAME...]]

The tasks are run once. Then each help is turned off in turn, for up to MOST of the tasks in which it had a part.
At a temperature of zero, and with the clock standing still, the others could not come out otherwise.
"""

import sys
from pathlib import Path
from typing import Any

from common import MODEL, Home

# Every turn has these, though they say nothing of themselves.
EVERYWHERE = {"examples"}


def main() -> None:
    """Prints a line for each help."""
    home, most = Home(), int(sys.argv[2]) if sys.argv[2:] else 1000
    home.run("config", "set", "sampling.temperature", "0")
    # With a clock that runs, the slip that set a check off may not happen again, and the check seems worthless.
    (home.root / "home/prompts").mkdir(exist_ok=True)
    (home.root / "home/prompts/phrases.toml").write_text('date = "[Clock: Monday 4 January 2027, 09:30]"')

    def outcomes(*only: str) -> dict[str, Any]:
        scored = home.run("bench", "tasks", str(Path(sys.argv[1]).resolve()), "--model", MODEL, *only)
        return {task["id"]: task for task in scored["tasks"]}

    whole = outcomes()
    for task in whole.values():
        print(task["id"], " ".join(task["helps"]), task["fault"] or "ok")
    print(f"With all: {sum(not task['fault'] for task in whole.values())} of {len(whole)}", flush=True)
    for name in sys.argv[3:] or sorted(EVERYWHERE.union(*(task["helps"] for task in whole.values()))):
        own = [key for key, task in whole.items() if name in EVERYWHERE.union(task["helps"])]
        count = min(most, len(own))
        sample = [own[at * len(own) // count] for at in range(count)]
        if not sample:
            print(f"{name}: had no part")
            continue
        home.run("config", "set", "agent.without", f'["{name}"]')
        without = outcomes("--only", ",".join(sample))
        right = [sum(not run[key]["fault"] for key in sample) for run in (whole, without)]
        flipped = [key for key in sample if bool(whole[key]["fault"]) != bool(without[key]["fault"])]
        counts = f"{right[0]} of {len(sample)} with it, {right[1]} without; in {len(own)} tasks"
        print(f"{name}: {counts}; it decides {', '.join(flipped) or 'none'}", flush=True)


if __name__ == "__main__":
    main()
