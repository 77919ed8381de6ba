"""A few tasks on a model that is trained to call tools, for CI: smoke.py"""

from pathlib import Path

from common import MODEL, Home, verdict

# Another processor rounds otherwise, which flips a task now and then.
LEAST = 4


def main() -> None:
    """Prints every fault."""
    home = Home()
    home.run("model", "pull", MODEL)
    tasks = str(Path(__file__).with_suffix(".toml").resolve())
    scored = home.run("bench", "tasks", tasks, "--model", MODEL, "--timeout", "900")
    for task in scored["tasks"]:
        print(task["id"], task["fault"] or "ok")
    verdict(scored["right"] >= LEAST)


if __name__ == "__main__":
    main()
