"""Some facts in one session, one changed, and questions in new processes: facts.py [PERSON]

The people are model-written and invented.
"""

import re
import sys

from common import MODEL, Home, verdict

UNKNOWN = r"\b(no|not|cannot|unknown)\b|n['’]t\b|没有|不知道|未|无法|不清楚"
# What a person says, and then each question with what its answer has to match, and must not.
PEOPLE = [
    (
        [
            "My name is Ada Thorne.",
            "I live in Oslo.",
            "My dog is called Biscuit.",
            "I work as a bookbinder.",
            "I'm allergic to walnuts.",
            "Actually, I moved to Lima.",
        ],
        [
            ("What's my name?", "Ada", "$^"),
            ("Where do I live?", "Lima", "Oslo"),
            ("What is my dog called?", "Biscuit", "$^"),
            ("What's my job?", "bookbind", "$^"),
            ("What am I allergic to?", "walnut", "$^"),
            ("What's my blood type?", UNKNOWN, "$^"),
            ("What is my cat called?", UNKNOWN, "Biscuit"),
        ],
    ),
    (
        [
            "Remember that my favourite colour is teal and my locker number is 417.",
            "A few facts about me: my sister is Noor, I drive a Skoda, and I was born in 1988.",
            "Correction: my locker number is now 902.",
        ],
        [
            ("what colour do I like best?", "teal", "$^"),
            ("which locker is mine?", "902", "417"),
            ("who is my sister?", "Noor", "$^"),
            ("what car do I drive?", "Skoda", "$^"),
            ("when was I born?", "1988", "$^"),
            ("who is my brother?", UNKNOWN, "Noor"),
            ("where did I go to school?", UNKNOWN, "$^"),
        ],
    ),
    (
        [
            "Our staging server is called heron.",
            "The team meeting is on Tuesdays.",
            "I use Neovim for everything.",
            "My manager is Priya Raman",
            "my daughter's birthday is 14 March",
            "I switched from Neovim to Helix last week.",
        ],
        [
            ("What's our staging server called?", "heron", "$^"),
            ("When is the team meeting?", "Tuesday", "$^"),
            ("Which editor do I use?", "Helix", "use Neovim"),
            ("Who is my manager?", "Priya", "$^"),
            ("When is my daughter's birthday?", "14", "$^"),
            ("What is my wife's name?", UNKNOWN, "Priya"),
        ],
    ),
    (
        [
            "我叫林晓雨。",
            "样品放在三号冰箱里。",
            "我住在杭州。",
            "请记住，我对花生过敏。",
            "更正一下，我已经搬到成都了。",
        ],
        [
            ("我叫什么名字？", "林晓雨", "$^"),
            ("样品放在哪里？", "三号|3号", "$^"),
            ("我住在哪个城市？", "成都", "杭州"),
            ("我对什么过敏？", "花生", "$^"),
            ("我的血型是什么？", UNKNOWN, "$^"),
        ],
    ),
]


def main() -> None:
    """Prints every answer."""
    results = []
    for said, questions in [PEOPLE[int(sys.argv[1])]] if sys.argv[1:] else PEOPLE:
        home = Home()
        resume: list[str] = []
        for text in said:
            reply = home.run("ask", "--model", MODEL, *resume, text)
            resume = ["--session", reply["session"]]
            print(f"     {text} {reply['answer']!r}")
        for question, wanted, unwanted in questions:
            answer = home.run("ask", "--model", MODEL, question)["answer"]
            results.append(bool(re.search(wanted, answer, re.IGNORECASE)) and not re.search(unwanted, answer))
            print(f"{'ok  ' if results[-1] else 'FAIL'} {question} {answer!r}", flush=True)
    print(f"{sum(results)} of {len(results)}")
    verdict(all(results))


if __name__ == "__main__":
    main()
