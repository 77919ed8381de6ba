"""Running the release build of `hestia` in a throwaway home."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

PROGRAM = os.environ.get("HESTIA_BIN", str(Path(__file__).resolve().parents[1] / "target/release/hestia"))
MODEL = os.environ.get("HESTIA_BENCH_MODEL", "smollm3-3b")


class Home:
    """An empty home with an empty workspace beside it."""

    def __init__(self, program: list[str] | None = None) -> None:
        self.program = program or [PROGRAM]
        self.folder = TemporaryDirectory()
        self.root = Path(self.folder.name)
        self.work = self.root / "work"
        self.work.mkdir()
        self.env = {**os.environ, "HESTIA_HOME": str(self.root / "home")}

    def run(self, *arguments: str, piped: str = "", may_fail: bool = False) -> Any:
        """The command's JSON. Stopping early is no failure."""
        command = [*self.program, "--json", *arguments]
        done = subprocess.run(
            command, cwd=self.work, env=self.env, input=piped, capture_output=True, text=True, check=False
        )
        if done.returncode not in (0, 3) and not may_fail:
            sys.exit(f"{done.stderr}hestia {arguments[0]} ended with status {done.returncode}.")
        return json.loads(done.stdout)

    def add(self, sessions: list[dict[str, Any]]) -> list[str]:
        """Imports sessions, and gives their ids."""
        ids: list[str] = self.run("session", "import", "-", piped="\n".join(map(json.dumps, sessions)))["sessions"]
        return ids


def verdict(met: bool) -> None:
    """Ends the run, with a failure if a target is missed."""
    sys.exit(0 if met else "A target is missed.")
