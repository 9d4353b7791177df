import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rootpval

INNER = """
from rootpval._util.compiled import inlined

@inlined
def number():
    return {}
"""
OUTER = """
from rootpval._util.compiled import kernel
from rootpval.inner import number

@kernel
def times(x):
    return x * number()
"""
CALL = "from rootpval.outer import times; print(times({}), len(times.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    """A package of one kernel, which inlines a function from another file."""
    folder = tmp_path / "rootpval"
    (folder / "_util").mkdir(parents=True)
    shutil.copy(Path(rootpval.__file__).parent / "_util" / "compiled.py", folder / "_util")
    (folder / "__init__.py").touch()
    (folder / "inner.py").write_text(INNER.format(2))
    (folder / "outer.py").write_text(OUTER)
    return folder


def value_and_hits(package, argument=1, before=""):
    environment = os.environ | {"PYTHONPATH": str(package.parent), "NUMBA_CACHE_DIR": str(package.parent)}
    command = [sys.executable, "-B", "-c", before + CALL.format(argument)]
    return subprocess.check_output(command, cwd=package.parent, env=environment, text=True).split()


def test_a_change_to_an_inlined_function_renews_the_cache(package):
    assert value_and_hits(package) == ["2", "0"]
    (package / "unrelated.py").write_text("x = 1")
    assert value_and_hits(package) == ["2", "1"]
    (package / "inner.py").write_text(INNER.format(3))
    assert value_and_hits(package) == ["3", "0"]


def test_jobs_that_each_find_a_cold_cache_write_different_files(package):
    value_and_hits(package, 1)
    first = {path: path.read_bytes() for path in package.parent.rglob("*.nb?")}
    for path in first:
        path.unlink()
    value_and_hits(package, 1.5)
    assert first
    assert not any(path.exists() for path in first)
    for path, content in first.items():
        path.write_bytes(content)
    assert (value_and_hits(package, 1), value_and_hits(package, 1.5)) == (["2", "1"], ["3.0", "1"])


def test_a_full_cache_folder_is_no_error(package):
    pytest.importorskip("resource")
    quota = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); "
    assert value_and_hits(package, before=quota) == ["2", "0"]
    assert not list(package.parent.rglob("*.nbc*"))
