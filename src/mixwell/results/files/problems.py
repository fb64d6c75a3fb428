"""A fit's problems, carried by formats that have no place for the evidence of them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

from mixwell.results.fit import Fit

_LINE = re.compile(r'(?m)^# *mixwell_problem_\d+ *= *(".*")\s*$')


def problem_lines(fit: Fit) -> list[str]:
    """A comment for each problem, as JSON with nothing that a reader of settings would split."""
    texts = (
        re.sub("[=#,]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(problem))
        for problem in fit.problems
    )
    return [f"# mixwell_problem_{k} = {text}\n" for k, text in enumerate(texts, 1)]


def problems_in(texts: Iterable[str]) -> list[str]:
    """What such comments in these files say, each problem once."""
    lines = (line for text in texts for line in _LINE.findall(text))
    return list(dict.fromkeys(map(json.loads, lines)))
