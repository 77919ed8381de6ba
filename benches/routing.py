"""Which of 50 skills `hestia skill match` picks, for requests that have one and requests that have none: routing.py [--sweep]"""

import sys
import tomllib
from pathlib import Path

from common import Home, verdict

DATA = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
# For each request: the skill that it is for, the best one, and how far that is over its threshold.
Results = list[tuple[str, str, float]]


def rates(results: Results, shift: float = 0.0) -> tuple[float, float]:
    """The share of requests that get their skill, and of unrelated ones that get any."""
    right = [best == wanted and over >= shift for wanted, best, over in results if wanted]
    fired = [over >= shift for wanted, _, over in results if not wanted]
    return sum(right) / len(right), sum(fired) / len(fired)


def match(home: Home, cases: list[tuple[str, str]], unrelated: list[str]) -> Results:
    results: Results = []
    for wanted, text in cases + [("", text) for text in unrelated]:
        best = next(one for one in home.run("skill", "match", "--all", text) if one["name"] in DATA["skills"])
        results.append((wanted, best["name"], best["score"] - best["threshold"]))
        if (best["name"] if results[-1][2] >= 0 else "") != wanted:
            print(f"{text!r}: {best['name']} at {best['score']}, for {wanted or 'none'}")
    return results


def main() -> None:
    home = Home()
    for built_in in home.run("skill", "list"):
        home.run("skill", "archive", built_in["name"])
    for name, skill in DATA["skills"].items():
        (home.work / name).mkdir()
        (home.work / name / "SKILL.md").write_text(
            f"---\nname: {name}\ndescription: {skill['description']}\n---\nDo it.\n"
        )
    home.run("skill", "add", ".")
    cases = [(name, text) for name, skill in DATA["skills"].items() for text in skill["requests"]]
    results = match(home, cases, DATA["unrelated"])
    fresh = match(home, list(DATA["fresh"]["requests"].items()), DATA["fresh"]["unrelated"])
    for step in range(-10, 6) if "--sweep" in sys.argv else []:
        print("{:+.2f}: {:.0%} right, {:.0%} fired".format(step / 50, *rates(results, step / 50)))
    for name, part in [("Set on", results), ("Fresh", fresh)]:
        print("{}: {:.0%} get the right skill, and {:.0%} of unrelated requests get one".format(name, *rates(part)))
    verdict(all(right >= 0.9 and fired <= 0.05 for right, fired in (rates(results), rates(fresh))))


if __name__ == "__main__":
    main()
