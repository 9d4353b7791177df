"""The default method on random models whose p is known exactly, from 1e-3 to 1e-30.

    python macros/validation/random_models/run.py --first 0 --models 3000 --jobs 2

The families take the seeds in turn, and a seed also seeds its run. Each fault is printed as it occurs,
and a Markdown table at the end. The exit status is 0 if no result is more than 5 errors and 15% from
the truth, at most 0.5% are bounds, none crashes or times out, and the pulls have an rms of at most 1.15.

To repeat one model, give --family NAME --first SEED --models 1. Or, with this folder on PYTHONPATH:

    from catalogue import generate
    model = generate("wide_prior", 7)
    print(model.tables, model.p, model.error, model.analysis().run(seed=7, precision=0.1))

To check the truths themselves, give --p 0.01 --method plain.
The limits on a model's time and memory need a POSIX system.
"""

import argparse
import math
import multiprocessing
import queue
import resource
import signal
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace

from catalogue import FAMILIES, generate

MOST_ERRORS, MOST_DEVIATION, MOST_BOUNDS, MOST_RMS = 5, 0.15, 0.005, 1.15
_MEMORY = 8 * 2**30  # Bytes for one model, so that a runaway is a crash of its own and not of the machine.


class Timeout(BaseException):
    """Not an Exception, which rootpval would report as the fault of a user's statistic."""


@dataclass(frozen=True)
class Outcome:
    """What rootpval made of one model. Errors are absolute."""

    family: str
    seed: int
    truth: float = math.nan
    truth_error: float = math.nan
    found: float = math.nan
    error: float = math.nan
    method: str = "none"
    seconds: float = 0.0
    is_bound: bool = False
    timed_out: bool = False
    crash: str = ""

    @property
    def pull(self) -> float:
        # An exact result and an exact truth still differ by rounding.
        return (self.found - self.truth) / math.hypot(self.error, self.truth_error, 1e-6 * self.truth)

    @property
    def is_wrong(self) -> bool:
        """A bound is wrong only if it lies below the truth."""
        far = abs(self.pull) > MOST_ERRORS and abs(self.found / self.truth - 1) > MOST_DEVIATION
        return far and not (self.is_bound and self.found > self.truth)

    @property
    def fault(self) -> str:
        kinds = {
            "crash": self.crash,
            "timeout": self.timed_out,
            "wrong": self.is_wrong,
            "bound": self.is_bound,
        }
        return " ".join(kind for kind, applies in kinds.items() if applies)

    def __str__(self) -> str:
        return (
            f"{self.fault or 'good'}: {self.family} seed {self.seed}, truth {self.truth:.3e}, "
            f"found {self.found:.3e} +- {self.error:.1e}, pull {self.pull:+.1f}, {self.method}, "
            f"{self.seconds:.1f} CPU s {self.crash}"
        ).rstrip()


def measure(family: str, seed: int, wider: bool = False, p: float | None = None, **options) -> Outcome:
    """Run one model in this process, with `options` for `Analysis.run`."""
    model = generate(family, seed, wider, p)
    outcome, start = Outcome(family, seed, model.p, model.error * model.p), time.process_time()
    try:
        result = model.analysis().run(seed=seed, jobs=1, **options)
        if not (0 < result.p <= 1 and result.p_error >= 0):
            raise ValueError(f"p is {result.p} +- {result.p_error}")
        outcome = replace(
            outcome, found=result.p, error=result.p_error, method=result.method, is_bound=result.p_is_bound
        )
    except Timeout:
        outcome = replace(outcome, timed_out=True)
    except Exception as error:
        outcome = replace(outcome, crash=f"{type(error).__name__}: {' '.join(str(error).split())[:200]}")
    return replace(outcome, seconds=time.process_time() - start)


def _time_out(*_) -> None:
    raise Timeout


def _start_worker() -> None:
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    signal.signal(signal.SIGPROF, _time_out)
    # Compiling the kernels is no part of any model's time.
    for family in ("on_off", "lifetimes"):
        measure(family, 0, p=0.01, toys=100)


def _measure_in_time(family: str, seed: int, timeout: float, options: dict) -> Outcome:
    # The timer cannot interrupt compiled code, so the system ends a worker that is stuck there.
    last = math.ceil(time.process_time() + 2 * timeout + 10)
    resource.setrlimit(resource.RLIMIT_CPU, (last, resource.getrlimit(resource.RLIMIT_CPU)[1]))
    signal.setitimer(signal.ITIMER_PROF, timeout)
    try:
        return measure(family, seed, **options)
    except Timeout:
        return Outcome(family, seed, seconds=timeout, timed_out=True)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _new_worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_worker)


def measure_all(models: list[tuple[str, int]], jobs: int, timeout: float, **options) -> Iterator[Outcome]:
    """Outcomes as they come. Each job has a pool of its own, so a worker that dies costs only its model."""
    idle = queue.SimpleQueue()
    for _ in range(jobs):
        idle.put(_new_worker())

    def on_a_worker(family: str, seed: int) -> Outcome:
        worker = idle.get()
        try:
            return worker.submit(_measure_in_time, family, seed, timeout, options).result()
        except BrokenProcessPool:
            worker = _new_worker()
            return Outcome(family, seed, crash="The process died.")
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(jobs)
    try:
        for done in as_completed([threads.submit(on_a_worker, *model) for model in models]):
            yield done.result()
    finally:
        threads.shutdown(cancel_futures=True)
        while not idle.empty():
            idle.get().shutdown()


def rms_pull(outcomes: list[Outcome]) -> float:
    pulls = [outcome.pull for outcome in outcomes if not (outcome.is_bound or math.isnan(outcome.pull))]
    return math.hypot(*pulls) / math.sqrt(len(pulls)) if pulls else math.nan


def passes(outcomes: list[Outcome]) -> bool:
    return (
        not any(outcome.is_wrong or outcome.crash or outcome.timed_out for outcome in outcomes)
        and sum(outcome.is_bound for outcome in outcomes) <= MOST_BOUNDS * len(outcomes)
        and rms_pull(outcomes) <= MOST_RMS
    )


def _row(name: str, outcomes: list[Outcome]) -> str:
    kinds = ("wrong", "bound", "crash", "timeout")
    faults = " | ".join(str(sum(kind in outcome.fault for outcome in outcomes)) for kind in kinds)
    seconds = sum(outcome.seconds for outcome in outcomes) / len(outcomes)
    return f"| {name} | {len(outcomes)} | {faults} | {rms_pull(outcomes):.2f} | {seconds:.2f} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--first", type=int, default=0, metavar="SEED", help="the first seed")
    add("--models", type=int, metavar="N", help="in all; default one of each family")
    add(
        "--family",
        nargs="+",
        choices=FAMILIES,
        default=list(FAMILIES),
        metavar="NAME",
        help="\n".join(FAMILIES),
    )
    add("--precision", type=float, default=0.1)
    add("--jobs", type=int, default=1, help="models that run at a time")
    add("--timeout", type=float, default=120, help="CPU seconds for one model")
    add("--wider", action="store_true", help="wider ranges of the parameters, to be kept for a final check")
    add("--p", type=float, help="aim at this p in every model")
    add("--method", default="auto", choices=("auto", "plain", "importance", "splitting"))
    add("--verbose", action="store_true", help="print every model, not only the faults")
    args = parser.parse_args()
    count = len(args.family) if args.models is None else args.models
    if args.first < 0 or min(count, args.jobs, args.timeout) <= 0:
        parser.error("--first cannot be negative, and --models, --jobs and --timeout must be positive")
    if not 0 < args.precision < 1 or not (args.p is None or 1e-30 <= args.p <= 0.1):
        parser.error("--precision lies between 0 and 1, and --p between 1e-30 and 0.1")

    models = [(args.family[seed % len(args.family)], seed) for seed in range(args.first, args.first + count)]
    options = {"wider": args.wider, "p": args.p, "precision": args.precision, "method": args.method}
    outcomes = []
    for outcome in measure_all(models, args.jobs, args.timeout, **options):
        outcomes.append(outcome)
        if outcome.fault or args.verbose:
            print(outcome, flush=True)

    print("\n| Family | Models | Wrong | Bounds | Crashes | Timeouts | rms pull | Mean CPU s |")
    print("|---|---|---|---|---|---|---|---|")
    for family in dict.fromkeys(args.family):
        if own := [outcome for outcome in outcomes if outcome.family == family]:
            print(_row(f"`{family}`", own))
    print(_row("All", outcomes))
    return int(not passes(outcomes))


if __name__ == "__main__":
    sys.exit(main())
