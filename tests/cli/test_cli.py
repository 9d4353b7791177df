import gc
import json
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import numba
import pytest
from matplotlib.figure import Figure
from numba.core import event
from scipy import stats

import rootpval
from rootpval.cli import cluster, execute, progress
from rootpval.cli.resuming import own_checkpoint
from rootpval.parallel import checkpoint

DATA = Path(__file__).parents[2] / "data"
COUNTING = """
[channels.window]
data = { counts = [5] }
samples.background = { expected = 0.5 }
[test]
statistic = "count"
"""
SEARCH = """
[parameters]
mu = { value = 0, range = [0, inf] }
s = { value = 4, fixed = true }
[channels.window]
data = { counts = [0] }
samples.background = { expected = 0.1 }
samples.signal = { expected = "mu * s" }
[test]
null = { mu = 0 }
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.toml").write_text(COUNTING)


@pytest.fixture
def cli(capsys):
    def call(line, status=0):
        found = execute(line.split())
        captured = capsys.readouterr()
        assert found == status, captured.err
        return captured

    return call


def files():
    return sorted(path.name for path in Path().iterdir())


def use_statistic(source):
    Path("mine.py").write_text(source)
    Path("a.toml").write_text(COUNTING.replace('"count"', '"mine.py:y"'))


def test_run_prints_the_result_and_leaves_nothing(cli):
    out, err = cli("run a.toml --seed 1 --json --precision 0.02")
    found = json.loads(out)
    assert abs(found["p"] - stats.poisson.sf(4, 0.5)) < 4 * found["p_error"] < 0.1 * found["p"]
    assert files() == ["a.toml"]
    assert "%" not in err
    assert cli("run a.toml --seed 1").out == f"{rootpval.load('a.toml').run(seed=1)}\n"


def test_options_reach_the_run(cli):
    found = json.loads(
        cli("run a.toml --json --toys 3000 --seed 7 --method plain --observed 2 -o r.root").out
    )
    assert [found[key] for key in ("toys", "seed", "method", "observed")] == [3000, 7, "plain", 2]
    assert rootpval.read_result("r.root").to_json() == found
    assert files() == ["a.toml", "r.root"]


def test_limit_takes_a_confidence_level(cli):
    Path("a.toml").write_text(SEARCH)
    found = json.loads(cli("limit a.toml --json --seed 1 --confidence-level 0.9 --precision 0.1").out)
    # With no events, CLs is exp(-signal).
    assert abs(found["upper_limit"] - 2.302585 / 4) < 4 * found["upper_limit_error"]


@pytest.mark.parametrize("command", ["limit", "scan", "sensitivity"])
def test_other_questions_are_stored(cli, command):
    scan = "[scan]\ns = [3, 6]" if command == "scan" else ""
    Path("a.toml").write_text(SEARCH.replace("[0]", "[2]") + "alternative = { mu = 1 }\n" + scan)
    found = json.loads(cli(f"{command} a.toml --json --seed 1 --precision 0.2 -o r.root").out)
    assert found["kind"] == command
    assert rootpval.read_result("r.root").to_json() == found


def test_merge_adds_toys_and_guards_its_output(cli):
    for seed in (1, 2):
        cli(f"run a.toml --toys 1000 --seed {seed} -o {seed}.root")
    assert json.loads(cli("merge -o all.root 1.root 2.root --json").out)["toys"] == 2000
    assert rootpval.read_result("all.root").seeds == [1, 2]
    before = {name: Path(name).read_bytes() for name in files()}
    # The missing part shows that the output is refused before any part is read.
    assert "is the input" in cli("merge -o ./1.root missing.root 1.root", 2).err
    assert "not a result" in cli("merge -o a.toml missing.root", 2).err
    assert "seed" in cli("merge 1.root 1.root", 2).err
    assert {name: Path(name).read_bytes() for name in files()} == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run missing.toml", "missing.toml"),
        ("run .", "directory"),
        ("check missing.toml", "missing.toml"),
        ("run a.toml --precision 0.1 --toys 10", "precision"),
        ("run a.toml --precision nan", "precision"),
        ("run a.toml --seed -1", "seed"),
        ("run a.toml --jobs 0", "jobs"),
        ("run a.toml --toys many", "integer"),
        ("run a.toml --method best", "best"),
        ("run a.toml -o a.toml", "is the input"),
        ("run a.toml -o nowhere/r.root", "no folder"),
        ("run a.toml --checkpoint a.toml", "is a file"),
        ("run a.toml --scheduler nonsense://", "scheduler"),
        ("inspect a.toml", "a.toml"),
        ("plot a.toml", "a.toml"),
        ("merge missing.root", "missing.root"),
    ],
)
def test_bad_input_gives_status_2(cli, line, cause):
    out, err = cli(line, 2)
    assert not out and cause in err
    assert files() == ["a.toml"]


@pytest.mark.parametrize(
    ("line", "module", "extra"),
    [("plot r.root", "mplhep", "`plot`"), ("run a.toml --scheduler 127.0.0.1:1", "distributed", "`dask`")],
)
def test_a_missing_extra_is_named(cli, monkeypatch, line, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "rootpval.plots", raising=False)
    assert extra in cli(line, 2).err


def test_an_unreachable_scheduler_is_bad_input(cli, monkeypatch):
    gc.collect()  # An old client that is collected while the next one starts deadlocks Dask.
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "Cannot reach" in cli(f"run a.toml --scheduler 127.0.0.1:{deaf.getsockname()[1]}", 2).err
    gc.collect()


def test_a_scheduler_gives_the_serial_result(cli, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("rootpval.parallel.workers.WORK_FOR_EXECUTOR", 0)
    use_statistic(
        "import threading\ndef y(n):\n    print(threading.current_thread().name)\n    return n[:, 0]"
    )
    line = "run a.toml --json --method plain --toys 400000 --seed 1"
    where = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **where) as local:
        out, err = cli(f"{line} --scheduler {local.scheduler_address}")
    assert "Dask" in err
    assert out == cli(line).out


def test_the_result_is_shown_when_it_cannot_be_written(cli):
    Path("out").mkdir()
    use_statistic(
        "import shutil\ndef y(n):\n    shutil.rmtree('out', ignore_errors=True)\n    return n[:, 0]"
    )
    out, err = cli("run a.toml --toys 100 --method plain --json -o out/r.root", 2)
    assert json.loads(out)["toys"] == 100
    assert "Cannot write" in err


def test_users_code_can_print_and_use_numba_on_awkward_arrays():
    Path("mine.py").write_text(
        "import numba, numpy as np, os\n"
        "@numba.njit\n"
        "def sizes(toys):\n    n = np.zeros(len(toys))\n"
        "    for i in range(len(toys)):\n        n[i] = len(toys[i])\n    return n\n"
        "def y(toys):\n"
        "    print('from Python')\n    os.write(1, b'from C')\n    return sizes(toys)\n"
    )
    Path("a.toml").write_text(
        '[channels.m]\nrange = [0, 1]\nsamples.b = { expected = 3, shape = "exponential", slope = 1 }\n'
        '[test]\nstatistic = "mine.py:y"\nobserved = 4'
    )
    ended = program("run a.toml --json --toys 2000 --method plain --seed 1")
    found = json.loads(ended.stdout)
    assert abs(found["p"] - stats.poisson.sf(3, 3)) < 4 * found["p_error"]
    assert "from Python" in ended.stderr and "from C" in ended.stderr


def program(line, *flags):
    command = [sys.executable, *flags, "-m", "rootpval", *line.split()]
    return subprocess.run(command, capture_output=True, text=True, check=True)


@pytest.mark.parametrize(
    ("line", "needless"),
    [
        ("--help", {"numba", "numpy", "uproot", "matplotlib"}),
        ("run a.toml", {"uproot", "awkward", "vector", "hist", "matplotlib", "scipy.stats", "rich"}),
    ],
)
def test_commands_import_only_what_they_need(line, needless):
    ended = program(line, "-X", "importtime")
    imported = {row.rpartition("|")[2].strip() for row in ended.stderr.splitlines()}
    assert "typer" in imported and not imported & needless


def test_version(cli):
    assert cli("--version").out == f"rootpval {metadata.version('rootpval')}\n"


SIGNALLING = """
import os, pathlib, signal, time
def y(counts):
    with open("calls", "a") as calls:
        calls.write(".")
    time.sleep(0.01)
    if os.path.getsize("calls") == 8:
        signal.raise_signal({number})
    return counts[:, 0]
"""


@pytest.mark.parametrize(("number", "output"), [(signal.SIGINT, ""), (signal.SIGTERM, "-o r.root")])
def test_the_same_command_resumes_after_a_signal(cli, monkeypatch, number, output):
    monkeypatch.setattr(checkpoint, "WORK_BETWEEN_WRITES", 0.001)
    use_statistic(SIGNALLING.format(number=int(number)))
    line = f"run a.toml --json --method plain --toys 400000 {output}"
    out, err = cli(line, 128 + number)
    assert not out and "The same command resumes" in err
    resumed = json.loads(cli(line).out)
    both_parts = Path("calls").stat().st_size
    assert json.loads(cli(f"{line} --seed {resumed['seed']}").out) == resumed
    unbroken = Path("calls").stat().st_size - both_parts
    assert both_parts - 8 < unbroken
    assert not list(Path().glob("*.checkpoint"))


def test_simultaneous_runs_never_share_a_checkpoint():
    with own_checkpoint("same", seeded=False) as first:
        first.mkdir()
        with own_checkpoint("same", seeded=False) as second:
            second.mkdir()
    assert first != second
    with own_checkpoint("other", seeded=False) as other:
        assert not other.exists()
    for _ in range(2):
        with own_checkpoint("same", seeded=False) as again:
            assert again in (first, second)
            again.rmdir()
    assert files() == ["a.toml"]


@pytest.mark.parametrize("terminal", [False, True])
def test_long_runs_show_progress(cli, monkeypatch, terminal):
    monkeypatch.setattr(progress, "SECONDS_BEFORE_BAR", 0)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    out, err = cli("run a.toml --json --seed 1")
    assert json.loads(out)["seed"] == 1
    assert "100%" in err and ("\x1b" in err) == terminal


def test_compiling_is_announced_once_and_only_for_our_kernels(capsys):
    def compile_in(module):
        def function():
            return 1

        function.__module__ = module
        numba.njit(function)()

    with event.install_listener("numba:compile", progress.CompilationNotice()):
        compile_in(__name__)
        assert not capsys.readouterr().err
        compile_in("rootpval._util.compiled"), compile_in("rootpval._util.compiled")
    assert capsys.readouterr().err.count("Compiling") == 1


def test_the_output_of_inspect_is_an_analysis_file(cli):
    shutil.copy(DATA / "templates.root", ".")
    out = cli("inspect templates.root").out
    assert "TH1D" in out and "channels" in tomllib.loads(out)
    Path("a.toml").write_text(out)
    assert json.loads(cli("check a.toml --json").out)["z_asymptotic"] > 5


@pytest.mark.parametrize("suffix", ["png", "pdf", "svg"])
def test_plot_replaces_only_its_own_figures(cli, monkeypatch, suffix):
    monkeypatch.setattr("rootpval.plots.plot_result", lambda result: {"tail": Figure()})
    cli("run a.toml --seed 1 -o r.root")
    tail = Path(f"figures/r_tail.{suffix}")
    for _ in range(2):
        assert str(tail) in cli(f"plot r.root -o figures --format {suffix}").out.split()
    assert suffix.encode() in tail.read_bytes()[:200].lower()
    tail.write_text("mine")
    assert "did not draw" in cli(f"plot r.root -o figures --format {suffix}", 2).err
    assert tail.read_text() == "mine"
