"""The package's imports against the table in the manual."""

import ast
import graphlib
import re
from collections import Counter
from pathlib import Path

PROJECT = Path(__file__).parents[1]
PACKAGE = PROJECT / "rootpval"
FILES = sorted(PACKAGE.rglob("*.py"))


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def nodes(paths=FILES, typing=True):
    for path in paths:
        tree = ast.parse(path.read_text(encoding="utf-8"))
        if not typing:
            tree.body = [
                n for n in tree.body if not (isinstance(n, ast.If) and "TYPE_CHECKING" in ast.unparse(n.test))
            ]
        yield from ((path, node) for node in ast.walk(tree))


def imports(typing=True):
    """Each file with each dotted name that it imports, inside functions too."""
    for path, node in nodes(typing=typing):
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


def test_no_imports_go_round_in_a_circle():
    """Inside folders too. Imports that only the type checker sees do not count."""
    modules = {
        ".".join(path.relative_to(PROJECT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in FILES
    }
    needs = {path: set() for path in FILES}
    for path, name in imports(typing=False):
        if home := modules.get(".".join(name)) or modules.get(".".join(name[:-1])):
            needs[path] |= {home} - {path}
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) == len(FILES)


def test_only_rootio_imports_uproot():
    assert {part_of(path) for path, name in imports() if name[0] == "uproot"} == {"rootio"}


def test_private_names_stay_in_their_module():
    assert not [(path, name) for path, name in imports() if name[0] == "rootpval" and name[-1][0] == "_"]


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


def test_no_two_classes_share_a_name():
    assert not repeated(node.name for _, node in nodes() if isinstance(node, ast.ClassDef))


def test_each_tuning_constant_is_declared_once():
    middle = [path for path in FILES if part_of(path) in ("toys", "proposals", "inference")]
    stored = (
        node for _, node in nodes(middle) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )
    assert not repeated(name for node in stored if (name := node.id.lstrip("_")).isupper() and len(name) > 1)


def test_nothing_asks_for_the_class_of_a_statistic():
    own = [path for path in FILES if part_of(path) == "statistics"]
    classes = {node.name for _, node in nodes(own) if isinstance(node, ast.ClassDef)}
    calls = (
        node for _, node in nodes() if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
    )
    assert not [
        text for call in calls if classes & set(re.findall(r"\w+", text := ast.unparse(call.args[1])))
    ]


def test_only_the_stages_of_the_calculator_call_a_sampler():
    calls = ((path, ast.unparse(node.func)) for path, node in nodes() if isinstance(node, ast.Call))
    callers = {path.name for path, function in calls if function.endswith("sampler.sample")}
    # The second is itself part of a sampler: the weighted toys in a replica of splitting.
    assert callers == {"stages.py", "covered.py"}
