"""Stop a command at random moments, resume it, and compare the result with that of an unbroken run.

python macros/validation/kill_and_resume.py [--kills 20] [run|limit|scan ANALYSIS.toml OPTIONS...]
"""

import argparse
import itertools
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import uproot

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
CASES = Path(__file__).resolve().parents[2] / "tests" / "cases"
DEFAULT = ["run", str(CASES / "free_mass_binned.toml"), "--precision", "0.007", "--seed", "1"]


def start(arguments, output):
    program = [sys.executable, "-c", "from rootpval.cli import main; main()"]
    command = [*program, *arguments, "-o", str(output)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def finish(arguments, output):
    process = start(arguments, output)
    messages = process.communicate()[1]
    if process.returncode:
        raise RuntimeError(messages)
    return contents(output)


def kill(arguments, output, number, delay, *, once_checkpointed=False):
    """Signal the command after `delay` seconds. Returns its exit status and its messages."""
    before, process = stored_stages(output), start(arguments, output)
    while once_checkpointed and stored_stages(output) == before and process.poll() is None:
        time.sleep(0.02)
    time.sleep(delay)
    process.send_signal(number)
    messages = process.communicate()[1]
    return process.returncode, messages


def stored_stages(output):
    return {path: path.stat().st_mtime_ns for path in Path(f"{output}.checkpoint").glob("stage-*.npz")}


def contents(path):
    """Every number and string of a result file, bit for bit."""
    found = {}
    with uproot.open(path) as file:
        for name, item in file.items(cycle=False):
            if isinstance(item, str):
                found[name] = str(item)
            elif isinstance(item, uproot.TTree):
                found[name] = {key: array.tobytes() for key, array in item.arrays(library="np").items()}
            elif hasattr(item, "variances"):
                found[name] = item.values(flow=True).tobytes(), item.variances(flow=True).tobytes()
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="It needs a --seed.")
    options = parser.parse_args()
    arguments, rng, same = options.command or DEFAULT, np.random.default_rng(), 0
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        unbroken = finish(arguments, Path(folder, "unbroken.root"))
        seconds = time.monotonic() - began
        for trial, number in zip(range(options.kills), itertools.cycle(SIGNALS)):
            output, delay = Path(folder, f"{trial}.root"), rng.uniform(0, seconds)
            status, _ = kill(arguments, output, number, delay)
            stages, agrees = len(stored_stages(output)), finish(arguments, output) == unbroken
            same += agrees
            print(
                f"{number.name:8} at {delay:5.1f} of {seconds:.1f} s: status {status:4}, "
                f"{stages:3} stages stored, {'same result' if agrees else 'DIFFERENT RESULT'}",
                flush=True,
            )
    print(f"{same} of {options.kills} resumed runs equal the unbroken one.")
    return same != options.kills


if __name__ == "__main__":
    sys.exit(main())
