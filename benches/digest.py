"""The arXiv digest, by the clock, from a feed on loopback to Telegram on loopback. Then the server sleeps, and wakes."""

import json
import subprocess
from pathlib import Path

from common import Home, verdict
from serving import Server, Telegram, call, wait_for

PAPERS = {
    "Kites in thin air": "We show that box kites fly at half the wind speed of flat ones, in 40 trials at 3,000 m.",
    "Bees that count": "Honeybees learn to choose the larger of two groups of dots, up to five, within 30 visits.",
}


def main() -> None:
    home = Home()
    telegram = Telegram(home, [1001])
    entries = (
        f"<entry><id>http://arxiv.org/abs/3101.0000{at}</id><title>{title}</title><summary>{summary}</summary></entry>"
        for at, (title, summary) in enumerate(PAPERS.items())
    )
    telegram.feed = f"<feed xmlns='http://www.w3.org/2005/Atom'>{''.join(entries)}</feed>"
    home.run("config", "set", "server.idle_seconds", "5")
    with Server(home) as server:
        given = json.dumps({"feed_url": f"{telegram.url}/feed"})
        home.run(
            "cron", "add", "--schedule", "in 2s", "--skill", "arxiv_digest", "--input", given, "--deliver", "telegram"
        )
        digests = [wait_for(telegram.answers)[0][1]]
        # The same in the user's words, with a copy of the skill that has the feed as its default.
        skill = (Path(__file__).parents[1] / "skills/arxiv_digest/skill.yaml").read_text()
        (home.work / "arxiv_digest.yaml").write_text(skill.replace("https://export.arxiv.org", telegram.url))
        home.run("skill", "add", "arxiv_digest.yaml")
        job = home.run("ask", "Every morning at 8, send me a digest of new papers on Telegram")
        home.run("cron", "run", home.run("cron", "list")[-1]["id"])
        digests.append(wait_for(lambda: telegram.answers()[1:])[0][1])
        print(digests[0], job["answer"], digests[1], sep="\n\n")

        def ask(messages: list[dict[str, str]]) -> tuple[dict[str, str], int, int]:
            reply = call(f"{server.url}/v1/chat/completions", {"model": "hestia", "messages": messages}, server.token)
            usage = reply["usage"]
            return (
                reply["choices"][0]["message"],
                usage["prompt_tokens"],
                usage["prompt_tokens_details"]["cached_tokens"],
            )

        first = {"role": "user", "content": "What is the capital of France?"}
        answer, before, _ = ask([first])
        awake = server.megabytes()
        wait_for(lambda: not call(f"{server.url}/health")["awake"])
        asleep = server.megabytes()
        subprocess.run(["grep", "Rss", f"/proc/{server.process.pid}/status"], check=True)
        _, tokens, cached = ask([first, answer, {"role": "user", "content": "And of Spain?"}])
    print(f"Awake it holds {awake:.0f} MB, and asleep {asleep:.1f} MB.")
    print(f"On waking, {cached} of {tokens} tokens are cached. The prompt before had {before}.")
    verdict(all(title in digest for title in PAPERS for digest in digests) and asleep < 40 and cached >= before)


if __name__ == "__main__":
    main()
