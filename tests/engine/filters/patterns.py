"""Patterns to redact, and ways to cut a text and stream it through a filter."""

import re
from itertools import pairwise

from deltawire import PartKind
from tests.support import ROOT

PATTERNS = [
    *(r"[\w.]+@[\w.]+\w", "abc|a", "a|abc", "a+", "a*", "a*?", "a+?b", "a{2,3}", "(ab){2,}", ""),
    *("^a", "a$", r"\Aa", r"a\Z", "$", "^", "(?m)^a.*$", r"\b", r"\B", r"\bab\b", r"\s+$"),
    *("(?<=ab)c", "(?<!a)b", "a(?=bc)", "a(?!bc)", "(?=(a+))b?", "(?<=a(?=bc))b", "(?<=a$)"),
    *(r"(\w+) \1", r"(a)?(?(1)b|c)", "(?s)a.*?c", "(?i)AB", "(?i:A)b", "a++b", "(?>ab|a)c"),
    *("|a", "a|", r"(?a)\w+", r"\w+", "(?x) a b  # note", r"(?i:(a))\1", "a(?!)|b", r"(?<=^a)b"),
    *(r"[ab]+c|b+@|c", r"\b[a.]+b", r"(?<!b)([ab]*?)c", r"(?i:a{2,})b|(?:\w+ )", r"\Ba+(?=c)"),
    *(r"(?:\w+\.)+c", r"([ab]+c){2,}?a", r"(?:a*bc)*@", r"a?[ab]+c", r"(b?)a??\w+ ", r"a[ab]*c"),
    *(r"(?:ab)+c|b", r"\b(?:a+ )+b", r"(?:a|)b+c", r"(?>a+?)b", r"(?:a+?b)++c", r"(?i:a?)b+c"),
]


def cut(text, rng):
    count = rng.choice([0, 1, 3, len(text), 4 * len(text)])
    marks = sorted({0, len(text), *(rng.randint(0, len(text)) for _ in range(count))})
    return [text[start:stop] for start, stop in pairwise(marks)]


def streamed(redact, pieces):
    rewriter = redact.rewriter(PartKind.TEXT)
    return "".join(map(rewriter.feed, pieces)) + rewriter.close()


MANUAL = (ROOT / "docs" / "filters.md").read_text(encoding="utf-8")
NAMES = {}
exec(re.search(r"LETTER = .*\nEMAIL = .*", MANUAL)[0], NAMES)
EMAIL = NAMES["EMAIL"]
