"""Toys per CPU second in RooStats, and the time that its importance sampler needs for 10% at 5 sigma.

pyhf converts the workspaces here, and the toys run in an interpreter that has PyROOT.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import common

CASES = ("fixed_mass", *common.BINNED, "fixed_mass_importance")


def write_xml(specification, folder):
    from pyhf.writexml import writexml

    for part in ("xml", "data"):
        (folder / part).mkdir()
    (folder / "top.xml").write_bytes(writexml(specification, folder / "xml", folder / "data", "model"))


def main():
    parser = common.parser(__doc__, CASES)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that can import ROOT")
    options = parser.parse_args()
    script = Path(__file__).resolve().with_name("roostats_toys.py")
    for case in common.chosen(options, CASES):
        with tempfile.TemporaryDirectory() as folder:
            if case in common.BINNED:
                write_xml(common.workspace(case, options.folder), Path(folder))
            command = [options.python, script, case, str(options.seconds), folder]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            sys.exit(f"RooStats failed on {case}:\n{done.stderr[-3000:]}")
        # ROOT writes its own messages to standard output too.
        print(*(line for line in done.stdout.splitlines() if line.startswith('{"peer"')), flush=True)


if __name__ == "__main__":
    main()
