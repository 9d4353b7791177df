"""Run the same models through rootpval and the peers that are installed, and print Markdown tables.

Speeds are toys per CPU second on one core, with two fits per toy and each tool at the fastest of
the settings in peers/. The observed q of the same data, and the mean q of the toys, show that the tools do
the same job. pyhf is at its best with JAX installed.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tables import number, print_header, print_row

HERE = Path(__file__).resolve().parent
BINNED = ("templates", "templates_mc_stat", "atlas_2l2j")
SPEEDS = ("fixed_mass", *BINNED)
ANSWER = "time_to_answer"
# A peer whose observed q is further than this from ours is marked.
AGREEMENT = 0.05

Row = dict[str, Any]


@dataclass(frozen=True)
class Tool:
    title: str
    module: str
    cases: tuple[str, ...]
    packaged_peer: bool = False


TOOLS = {
    "rootpval": Tool("rootpval", "rootpval", (*SPEEDS, ANSWER)),
    "roostats": Tool("RooStats", "ROOT", (*SPEEDS, ANSWER), packaged_peer=True),
    "nextstat": Tool("NextStat", "nextstat", SPEEDS, packaged_peer=True),
    "pyhf": Tool("pyhf", "pyhf", BINNED, packaged_peer=True),
    "iminuit": Tool("numba and iminuit by hand", "iminuit", ("fixed_mass",)),
    "rootpval_minuit": Tool('rootpval, `fitter="minuit"`', "rootpval", SPEEDS),
}


def is_installed(module: str, python: str) -> bool:
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
    return not subprocess.run([python, "-c", probe, module]).returncode


def measure(name: str, case: str, python: str, options: argparse.Namespace) -> Row | None:
    """One tool on one case, in a process of its own. None if it fails."""
    with tempfile.TemporaryDirectory() as scratch:
        output, folder = Path(scratch) / "row.json", options.cases.resolve()
        commands = []
        if name == "roostats" and case in BINNED:
            commands.append([sys.executable, HERE / "peers" / "write_xml.py", case, folder, scratch])
            folder = Path(scratch)
        commands.append(
            [python, HERE / "peers" / f"with_{name}.py", case, str(options.seconds), folder, output]
        )
        try:
            for command in commands:
                subprocess.run(command, capture_output=True, check=True, timeout=options.timeout)
        except subprocess.SubprocessError as error:
            last_words = (error.stderr or b"").decode(errors="replace")[-1500:]
            cause = "timed out" if isinstance(error, subprocess.TimeoutExpired) else f"failed:\n{last_words}"
            print(f"{name} on {case} {cause}", file=sys.stderr)
            return None
        row = json.loads(output.read_bytes())
    print(f"{name} on {case}: {row}", file=sys.stderr, flush=True)
    return row


def print_speeds(rows: dict[str, dict[str, Row]], names: list[str]) -> None:
    titles = [TOOLS[name].title for name in names]
    print_header("Toys per CPU second", *titles, "Ratio to the fastest packaged peer", "Ratio to Minuit")
    for case, found in rows.items():
        speeds = {name: row["toys_per_cpu_second"] for name, row in found.items()}
        peer = max((speed for name, speed in speeds.items() if TOOLS[name].packaged_peer), default=None)
        ours = speeds.get("rootpval")
        ratios = [ours and other and ours / other for other in (peer, speeds.get("rootpval_minuit"))]
        print_row([f"`{case}`", *(number(speeds.get(name)) for name in names), *map(number, ratios)])

    print_header("Case", "Tool", "Fastest settings", "Observed q", "Mean q of toys", "Toys")
    for case, found in rows.items():
        for name, row in found.items():
            differs = abs(row["observed"] - found.get("rootpval", row)["observed"]) > AGREEMENT
            observed = f"{row['observed']:.3f}" + " (differs)" * differs
            mean = "" if row["mean_q"] is None else f"{row['mean_q']:.2f}"
            tool = f"{TOOLS[name].title} {row['version']}"
            print_row([f"`{case}`", tool, row["settings"], observed, mean, f"{row['toys']:,}"])


def print_time_to_answer(found: dict[str, Row]) -> None:
    print_header("10% at 5 sigma on `fixed_mass`", "Settings", "CPU seconds", "Ratio", "Fitted toys", "p")
    for name, row in found.items():
        ratio = row["cpu_seconds"] / found.get("rootpval", row)["cpu_seconds"]
        numbers = map(number, (row["cpu_seconds"], ratio, row["fitted_toys"]))
        print_row([TOOLS[name].title, row["settings"], *numbers, f"{row['p']:.2e} ± {row['p_error']:.1e}"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=(*SPEEDS, ANSWER), default=(*SPEEDS, ANSWER))
    parser.add_argument("--peers", nargs="*", choices=list(TOOLS)[1:], default=list(TOOLS)[1:])
    parser.add_argument(
        "--cases", type=Path, default=HERE.parents[1] / "tests" / "cases", help="the folder of CASE.toml"
    )
    parser.add_argument("--root-python", default=sys.executable, help="an interpreter that can import ROOT")
    parser.add_argument("--seconds", type=float, default=2.0, help="least CPU time of a measurement")
    parser.add_argument("--timeout", type=float, default=600.0, help="seconds for one tool on one case")
    options = parser.parse_args()

    pythons = {}
    for name in ("rootpval", *options.peers):
        python = options.root_python if name == "roostats" else sys.executable
        if is_installed(TOOLS[name].module, python):
            pythons[name] = python
        else:
            print(f"Skipping {name}, which is not installed.", file=sys.stderr)

    rows, failed = {}, False
    for case in options.only:
        path = options.cases / f"{'fixed_mass' if case == ANSWER else case}.toml"
        if not path.exists():
            print(f"Skipping {case}: there is no {path}.", file=sys.stderr)
            continue
        names = [name for name in pythons if case in TOOLS[name].cases]
        if case in BINNED and "roostats" in names and not importlib.util.find_spec("pyhf"):
            print(f"Skipping roostats on {case}: pyhf is needed to convert the workspace.", file=sys.stderr)
            names.remove("roostats")
        found = {name: measure(name, case, pythons[name], options) for name in names}
        rows[case] = {name: row for name, row in found.items() if row is not None}
        failed |= None in found.values()

    answer = rows.pop(ANSWER, None)
    if rows:
        print_speeds(rows, list(pythons))
    if answer:
        print_time_to_answer(answer)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
