"""One test for each point of a grid, and the global p-value of the most significant point."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.fit.fitters import fit_slow
from rootpval.inference.findings import Findings, significance
from rootpval.inference.options import Options
from rootpval.inference.problem import Problem, Question
from rootpval.inference.scans.findings import (
    BANDS,
    ScanFindings,
    ScanSummary,
    grid,
    label,
    most_significant,
    rows_per_point,
    warnings_of,
)
from rootpval.inference.scans.global_p import LEVEL_PRECISION, bound_keys, global_keys
from rootpval.inference.scans.point import Outcome, Survey, Task, finish_point, own_estimate
from rootpval.inference.scans.shared_null import Share, group_by_null, share_toys
from rootpval.inference.scans.union import Level
from rootpval.parallel.runner import Runner
from rootpval.toys.sampler import Trial

T = TypeVar("T")

_BUILDING = "building models"


def run_scan(
    question: Question,
    axes: Mapping[str, Sequence[float]],
    options: Options,
    runner: Runner,
    stamp: Mapping[str, Any],
) -> ScanFindings:
    """A point that is refused is reported and left out. If all are, the first refusal is raised."""
    if not axes:
        raise InputError("There is no [scan] table. List the values of a fixed parameter there.")
    ordered = {name: sorted(map(float, values)) for name, values in axes.items()}
    scan = _Scan(question, grid(ordered), options, runner)
    points: list[Findings | None] = [None] * len(scan.points)
    bands = np.full((len(points), 2, len(BANDS)), np.nan)
    for index, outcome in scan.finish().items():
        findings = outcome.findings()
        points[index] = replace(findings, summary=replace(findings.summary, **stamp))
        bands[index] = outcome.bands

    keys = scan.global_keys(points)
    summaries = [point.summary for point in points if point is not None]
    failures = [{"index": i, "point": scan.points[i], "error": scan.errors[i]} for i in sorted(scan.errors)]
    keys["warnings"] = [*keys.get("warnings", ()), *warnings_of(points, failures)]
    for name in ("evaluations", "failed_fits"):
        keys[name] = keys.get(name, 0) + sum(getattr(summary, name) for summary in summaries)
    summary = ScanSummary(
        **keys,
        **stamp,
        axes=ordered,
        statistic=summaries[0].statistic,
        tail=summaries[0].tail,
        ensemble=summaries[0].ensemble,
        confidence_level=options.confidence_level,
        nulls=len(scan.nulls),
        seed=runner.seed,
        seeds=[runner.seed],
        toys=scan.toys,
        failures=failures,
    )
    return ScanFindings(summary, points, bands)


class _Scan:
    """The stages of a scan. Its dicts are by the number of the point."""

    def __init__(
        self, question: Question, points: list[dict[str, float]], options: Options, runner: Runner
    ) -> None:
        self.points, self.options, self.runner = points, options, runner
        self.errors: dict[int, str] = {}
        self.toys = 0
        built: dict[int, Problem | InputError] = {}
        runner.report(_BUILDING, 0, len(points))
        for index, point in enumerate(points):
            built[index] = _problem(question, point)
            runner.report(_BUILDING, len(built), len(points))
        self.problems = self._kept(built)
        surveys = runner.map(partial(Survey.of, options), self.problems.values(), Survey, "choosing bins")
        self.surveys = self._kept(dict(zip(self.problems, surveys, strict=True)))
        self.trials = {i: survey.trial(self.problems[i], options) for i, survey in self.surveys.items()}
        indices = list(self.trials)
        groups = group_by_null([trial.ensemble for trial in self.trials.values()])
        self.groups = [[indices[position] for position in group] for group in groups]
        self.samples: dict[int, Floats] = {}

    def _kept(self, found: Mapping[int, T | Exception]) -> dict[int, T]:
        self.errors |= {i: str(item) for i, item in found.items() if isinstance(item, Exception)}
        if len(self.errors) == len(self.points):
            raise InputError(f"Every point of the scan failed. At {label(self.points[0])}: {self.errors[0]}")
        return {i: item for i, item in found.items() if not isinstance(item, Exception)}

    @property
    def nulls(self) -> list[list[int]]:
        """The points that have not failed, by their null."""
        groups = ([i for i in group if i not in self.errors] for group in self.groups)
        return [group for group in groups if group]

    def finish(self) -> dict[int, Outcome]:
        rows, shares = rows_per_point(len(self.points)), dict[int, Share]()
        for group in (group for group in self.groups if len(group) > 1):
            trials, bands = [self.trials[i] for i in group], self.problems[group[0]].alternative is not None
            try:
                found, toys = share_toys(trials, self.options, self.runner, rows, bands=bands)
            except InputError as error:
                self._kept(dict.fromkeys(group, error))
                continue
            shares |= dict(zip(group, found, strict=True))
            self.toys += toys
        self.samples = {i: share.y for i, share in shares.items()}
        alive = [i for i in self.trials if i not in self.errors]
        tasks = [Task(self.problems[i], self.surveys[i], shares.get(i)) for i in alive]
        done = self.runner.map(partial(finish_point, self.options, rows), tasks, Outcome, "points")
        outcomes = self._kept(dict(zip(alive, done, strict=True)))
        self.toys += sum(outcome.own_toys for outcome in outcomes.values())
        return outcomes

    def global_keys(self, points: Sequence[Findings | None]) -> dict[str, Any]:
        if (best := most_significant(points)) is None:
            return {"reason": "no point has a p-value"}
        found, (members, *others) = points[best], self.nulls
        assert found is not None and found.summary.p is not None and found.summary.p_error is not None
        p, error, bound = found.summary.p, found.summary.p_error, found.summary.p_is_bound
        keys: dict[str, Any] = {"best_point": self.points[best]}
        if others:
            reason = "the null depends on the point, so no one experiment has a p-value at all of them"
            return keys | _local_keys(p, error, bound) | {"reason": reason}
        try:
            more = self._measured(best, members, points, (p, error, bound))
        except InputError as refusal:
            warnings = [f"There is no global p-value. {refusal}"]
            more = _local_keys(p, error, bound) | {"reason": "its toys were refused", "warnings": warnings}
        if more.get("p") and not more["p_is_bound"]:
            keys["trials_factor"] = more["p"] / more["p_local"]
        return keys | more

    def _measured(
        self,
        best: int,
        members: list[int],
        points: Sequence[Findings | None],
        local: tuple[float, float, bool],
    ) -> dict[str, Any]:
        trial, evaluations = self.trials[best], 0
        if len(members) > 1 and not local[2] and local[0] < 1:
            # The smallest of several noisy values is too small on average, so new toys measure it again.
            finer = replace(self.options, precision=LEVEL_PRECISION * self.options.precision)
            again = own_estimate(self.problems[best], trial, finer, self.runner.branch(0))
            local, evaluations = again.p_value(), again.evaluations
        keys = _local_keys(*local)
        if local[2]:
            keys |= bound_keys(local[0], 0.0, len(members), "the local one is") | {
                "reason": "the local p is a bound"
            }
        else:
            assert trial.threshold is not None
            level = Level(local[0], local[1], members.index(best), trial.threshold)
            trials = [self._as_fitted(self.trials[i], points[i]) for i in members]
            samples = [self.samples[i] for i in members if i in self.samples]
            keys |= global_keys(trials, samples, level, self.options, self.runner.branch(1))
        return keys | {"evaluations": evaluations + keys.get("evaluations", 0)}

    @staticmethod
    def _as_fitted(trial: Trial, findings: Findings | None) -> Trial:
        """Where an audit moved a point to Minuit, its statistic stays there."""
        if findings is None or findings.summary.fitter != "minuit":
            return trial
        return replace(trial, statistic=trial.statistic.fitted_by(fit_slow))


def _problem(question: Question, point: Mapping[str, float]) -> Problem | InputError:
    try:
        return Problem(replace(question, point=point))
    except InputError as error:
        return InputError(str(error))


def _local_keys(p: float, error: float, bound: bool) -> dict[str, Any]:
    return {"p_local": p, "p_local_error": error, "p_local_is_bound": bound, "z_local": significance(p)}
