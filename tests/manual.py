"""The pages of the manual, for tests that run their examples."""

import re
from pathlib import Path

PROJECT = Path(__file__).parents[1]


def page(name):
    return (PROJECT / "docs" / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)
