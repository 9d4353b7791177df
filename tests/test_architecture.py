"""The package's imports against the table in the manual."""

import ast
import re
from pathlib import Path

PROJECT = Path(__file__).parents[1]
PACKAGE = PROJECT / "rootpval"
FILES = sorted(PACKAGE.rglob("*.py"))


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imports():
    """Each file with each dotted name that it imports, inside functions too."""
    for path in FILES:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                start = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
                yield from ((path, start + alias.name.split(".")) for alias in node.names)


def test_imports_point_up_the_table():
    page = (PROJECT / "docs" / "architecture.md").read_text(encoding="utf-8").partition("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)
    rows = {part: row for row, cell in enumerate(cells) for part in re.findall(r"`(\w+)", cell)}
    assert rows.keys() == set(map(part_of, FILES))
    own = [(path, name) for path, name in imports() if name[0] == "rootpval"]
    assert not [(path, name) for path, name in own if rows[[*name, "__init__"][1]] > rows[part_of(path)]]


def test_only_io_imports_uproot():
    assert {part_of(path) for path, name in imports() if name[0] == "uproot"} == {"io", "rootio"}


def test_private_names_stay_in_their_module():
    assert not [(path, name) for path, name in imports() if name[0] == "rootpval" and name[-1][0] == "_"]
