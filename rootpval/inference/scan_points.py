"""The test at each point of a scan. Points with one null share its plain toys."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from rootpval._util.arrays import Floats
from rootpval._util.sizes import MAX_STORED_TOYS, MAX_STORED_VALUES
from rootpval.errors import InputError
from rootpval.inference.bands import band_edges, expected_cls, finite
from rootpval.inference.calculator import ToyCalculator
from rootpval.inference.edges import Survey, survey
from rootpval.inference.fitted_model import FittedModel, Question
from rootpval.inference.options import Toys
from rootpval.inference.run import finish_model, measure_distribution
from rootpval.inference.shared_null import group_by_null
from rootpval.inference.stages import Goal
from rootpval.parallel.runner import Runner
from rootpval.proposals.base import Proposal
from rootpval.results.grid import rows_per_point
from rootpval.results.report import label
from rootpval.results.run import Result
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.measurement import Measurement, ToyWork
from rootpval.toys.tally import Keep, rows_of, tally_rows
from rootpval.toys.target import Target
from rootpval.toys.tuning import BAND_LEVELS, DISTRIBUTION_TOYS

T = TypeVar("T")
_BUILDING = "building models"
# Without bands, the first shared toys are this many over precision^2.
_FIRST_SHARED_TOYS = 4


@dataclass(frozen=True)
class _Point:
    """With the measurement of its null, unless no other point has that null."""

    fitted: FittedModel
    target: Target[Ensemble]
    proposal: Proposal | None
    work: ToyWork
    null: Measurement | None


@dataclass(frozen=True)
class _Outcome:
    """With the toys of the null that were drawn for this point alone."""

    result: Result
    bands: Floats
    own_toys: int


class ScanPoints:
    """Runs every point. Its dicts are by the number of the point.

    Attributes
    ----------
    errors
        Why each point that has no result was refused.
    samples
        The signed statistic on some plain toys, for the points that share them.
    """

    def __init__(self, question: Question, points: list[dict[str, float]], calculator: ToyCalculator) -> None:
        options, runner = calculator.options, calculator.runner
        self.points, self.errors = points, dict[int, str]()
        built: dict[int, FittedModel | InputError] = {}
        self.proposals: dict[int, Proposal | None] = {}
        for index, point in enumerate(points):
            runner.report(_BUILDING, index, len(points))
            try:
                built[index] = fitted = FittedModel(replace(question, point=point))
                self.proposals[index] = fitted.proposal(options)
            except InputError as error:
                built[index] = InputError(str(error))  # A traceback would keep the model alive.
        runner.report(_BUILDING, len(points), len(points))
        models = self._kept(built, built.values())

        found = runner.map(partial(_survey, options), models.values(), Survey, "choosing bins")
        surveys = self._kept(models, found)
        keep = Keep(rows_per_point(len(points)), min(MAX_STORED_VALUES // 2 // len(points), MAX_STORED_TOYS))
        self.targets = {
            i: replace(models[i].target(options), edges=s.edges, keep=keep) for i, s in surveys.items()
        }
        self._groups = group_by_null({i: target.ensemble for i, target in self.targets.items()})
        # Expected bands need the bulk well measured.
        least = _FIRST_SHARED_TOYS if question.alternative is None else DISTRIBUTION_TOYS
        goal = replace(calculator.goal, least_toys=least / calculator.goal.precision**2)
        nulls = self._shared_nulls(calculator, goal)
        self.samples = {i: null.tally.values for i, null in nulls.items()}

        tasks = {
            i: _Point(models[i], target, self.proposals[i], surveys[i].work, nulls.get(i))
            for i, target in self.targets.items()
            if i not in self.errors
        }
        outcomes = runner.map(partial(_finish, options, goal), tasks.values(), _Outcome, "points")
        self.results: list[Result | None] = [None] * len(points)
        self.bands = np.full((len(points), 2, len(BAND_LEVELS)), np.nan)
        self.work = ToyWork(calculator.work.toys)
        for index, outcome in self._kept(tasks, outcomes).items():
            result = self.results[index] = outcome.result
            self.bands[index] = outcome.bands
            self.work += ToyWork(
                outcome.own_toys, result.evaluations, result.failed_fits, result.refitted, result.exploration
            )
            if result.fitter == "minuit":  # Where an audit moved a point to Minuit, it stays there.
                self.targets[index] = self.targets[index].through_minuit()

    def _kept(self, indices: Iterable[int], items: Iterable[T | Exception]) -> dict[int, T]:
        found = dict(zip(indices, items, strict=True))
        self.errors |= {i: str(item) for i, item in found.items() if isinstance(item, Exception)}
        if len(self.errors) == len(self.points):
            raise InputError(f"Every point of the scan failed. At {label(self.points[0])}: {self.errors[0]}")
        return {i: item for i, item in found.items() if not isinstance(item, Exception)}

    @property
    def nulls(self) -> list[list[int]]:
        """The points that have not failed, by their null."""
        groups = ([i for i in group if i not in self.errors] for group in self._groups)
        return [group for group in groups if group]

    def _shared_nulls(self, calculator: ToyCalculator, goal: Goal) -> dict[int, Measurement]:
        nulls: dict[int, Measurement] = {}
        for group in (group for group in self._groups if len(group) > 1):
            targets, proposals = [self.targets[i] for i in group], [self.proposals[i] for i in group]
            try:
                found = calculator.measure_all(targets, goal, proposals)
            except InputError as error:
                found = [error] * len(group)
            nulls |= self._kept(group, found)
        return nulls


def _survey(options: Toys, fitted: FittedModel, _: Runner) -> Survey:
    return survey(fitted.target(options), fitted.alternative_ensemble, options.y_edges)


def _finish(options: Toys, goal: Goal, point: _Point, runner: Runner) -> _Outcome:
    """Draw the toys that the point still needs."""
    calculator = ToyCalculator(options, runner)
    target, ensemble = point.target, point.fitted.alternative_ensemble
    null = point.null or calculator.measure_all([target], goal, [point.proposal])[0]
    if isinstance(null, Exception):
        raise null
    own_toys, calculator.work = calculator.work.toys, point.work + null.work
    calculator.fitter = "minuit" if null.fitter == "minuit" else calculator.fitter
    found, bands = {"null": null}, np.full((2, len(BAND_LEVELS)), np.nan)
    if ensemble is not None:
        # Enough for the precision where CLs is 0.05. A point that is far excluded needs no more.
        other = replace(target, ensemble=ensemble, keep=Keep(0, MAX_STORED_TOYS))
        found["alternative"] = measure_distribution(other, calculator)
        bands = _bands(target, null.tally.values, found["alternative"].tally.values)
    return _Outcome(finish_model(point.fitted, target, found, calculator), bands, own_toys)


def _bands(target: Target[Ensemble], null: Floats, alternative: Floats) -> Floats:
    """The expected CLs and its errors, from the signed statistic of plain toys."""
    reuse, (_, edges) = target.toys_per_draw, band_edges(-null)
    draws = len(alternative) // reuse
    if min(draws, len(null) // reuse) < 2:
        return np.full((2, len(BAND_LEVELS)), np.nan)
    binning, unit = target.aimed_at(edges[0], edges).binning, np.arange(draws * reuse) // reuse
    rows = rows_of(-finite(alternative[: len(unit)]), -np.log(reuse), 0, None)
    clsb = tally_rows(binning, rows, unit, draws, len(unit)).tails()
    cls, errors = expected_cls(-null, reuse, binning.cuts, *clsb)
    # Where no toy of the alternative reaches, the error is what one toy would have given.
    return np.array([cls, np.maximum(errors, 1 / (len(unit) * BAND_LEVELS))])
