"""Answers and citations from the library, offline: citations.py DOCUMENTS_FOLDER [tuned | fresh]"""

import re
import sys
import tomllib
from pathlib import Path
from typing import Any

from common import MODEL, Home, verdict

DECLINED = r"\b(no|not|cannot|unknown|unable)\b|n['’]t\b"


def is_verbatim(home: Home, citation: dict[str, Any]) -> bool:
    """Whether a search for the quote gives a passage of that file and page that has it."""
    hits = home.run("library", "search", citation["quote"], "--limit", "20")
    place = citation["path"], citation["page"]
    return any((hit["path"], hit["page"]) == place and citation["quote"] in hit["text"] for hit in hits)


def main() -> None:
    """Prints every answer."""
    rows = tomllib.loads(Path(__file__).with_name("questions.toml").read_text(encoding="utf-8"))
    home, right, declined, quotes = Home(), [], [], []
    home.run("library", "add", *(str(path) for path in Path(sys.argv[1]).resolve().iterdir() if path.suffix != ".tsv"))
    for question, *wanted in rows[sys.argv[2] if sys.argv[2:] else "tuned"]:
        reply = home.run("ask", "--offline", "--model", MODEL, question)
        answer, citations = reply["answer"], reply["citations"]
        quotes += [is_verbatim(home, citation) for citation in citations]
        if wanted:
            pattern, name, *pages = wanted
            own = [each for each in citations if Path(each["path"]).name.startswith(name)]
            is_cited = any(not pages or each["page"] in pages[0] for each in own)
            right.append(passed := is_cited and bool(re.search(pattern, answer, re.IGNORECASE)))
        else:
            declined.append(passed := bool(re.search(DECLINED, answer, re.IGNORECASE)))
        places = [(Path(each["path"]).name, each["page"]) for each in citations]
        print(f"{'ok  ' if passed else 'FAIL'} {question} {answer!r} {places}", flush=True)
    print(f"{sum(right)} of {len(right)} right and cited, {sum(declined)} of {len(declined)} declined")
    print(f"{sum(quotes)} of {len(quotes)} quotes verbatim")
    verdict(sum(right) >= 0.75 * len(right) and sum(declined) >= 0.8 * len(declined) and all(quotes))


if __name__ == "__main__":
    main()
