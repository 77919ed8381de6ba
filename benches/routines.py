"""Teaches each routine once, and asks for it in new words before and after: routines.py [NAME...]

All the skills are learned into one home, so each request is routed among all of them.
"""

import shutil
import sys
import tomllib
from pathlib import Path
from typing import Any

from common import MODEL, Home, verdict

ROUTINES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


def attempt(home: Home, task: dict[str, Any]) -> tuple[bool, Any]:
    """Whether a request succeeds in a folder of its own, and the reply."""
    shutil.rmtree(home.work)
    for name, text in task["files"].items():
        (home.work / name).parent.mkdir(parents=True, exist_ok=True)
        (home.work / name).write_text(text)
    reply = home.run("ask", "--model", MODEL, task["request"], may_fail=True)
    files = {str(path.relative_to(home.work)): path.read_text() for path in home.work.rglob("*") if path.is_file()}
    wanted = {name: text.strip() for name, text in (task["files"] | task["expect"]).items() if text}
    is_right = files.keys() == wanted.keys() and all(
        text[1:] in files[name] if text.startswith("~") else files[name].strip() == text
        for name, text in wanted.items()
    )
    return is_right and task.get("answer", "") in reply["answer"], reply


def main() -> None:
    home, names = Home(), sys.argv[1:] or list(ROUTINES)
    home.run("config", "set", "skills.learn", "false")
    before = {name: attempt(home, ROUTINES[name]["again"])[0] for name in names}
    home.run("config", "set", "skills.learn", "true")
    taught = {}
    for name in names:
        is_right, reply = attempt(home, ROUTINES[name]["taught"])
        said = "the first run went wrong, so it is not saved"
        if is_right:
            said = home.run("ask", "--model", MODEL, "--session", reply["session"], "save that as a skill")["answer"]
        drafts = [one["name"] for one in home.run("skill", "list") if one["state"] == "draft"]
        taught[name] = (
            reply["usage"]["generated_tokens"],
            [home.run("skill", "approve", one)["name"] for one in drafts],
        )
        print(f"{name}: {said.split(' `')[0]}", flush=True)
    after, met = 0, 0
    for name, (first, skills) in taught.items():
        is_right, reply = attempt(home, ROUTINES[name]["again"])
        tokens, by_skill = reply["usage"]["generated_tokens"], reply["skill"] in skills
        after, met = after + is_right, met + (is_right and by_skill and 3 * tokens <= first)
        print(
            f"{name}: before {before[name]}, after {is_right}, by {reply['skill']}; {tokens} tokens against {first}",
            flush=True,
        )
    print(f"In new words, {sum(before.values())} of {len(names)} succeed before learning, and {after} after.")
    print(f"{met} succeed by their own skill with at most a third of the first run's tokens.")
    verdict(met >= 0.8 * len(names))


if __name__ == "__main__":
    main()
