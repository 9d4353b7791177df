"""Users' shapes, priors, statistics and generators, tried on fixed inputs.

All else is fixed by the description and the hashes of its files, so it is not tried. The inputs must be the
same for every job, so they come from NumPy's frozen legacy generator and never from a fit or a sampler.
Changing them stops new results from merging with stored ones.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import RandomState

from rootpval._util.arrays import Floats, Integers
from rootpval._util.behaviour import Behaviour
from rootpval._util.sizes import MAX_EVENTS_PER_TOY
from rootpval.errors import InputError
from rootpval.inference.fitted_model import FittedModel, Question
from rootpval.model.experiments import Events, Experiments
from rootpval.model.model import Model
from rootpval.model.shapes import FunctionShape, FunctionTemplate, Shape
from rootpval.model.spec import ChannelSpec, ParameterSpec, ScipyConstraint
from rootpval.results.report import label
from rootpval.toys.user_ensemble import UserEnsemble

_TOYS = 24  # In the bulk, and as many in the tails.
_LARGEST_BUMP = 15.0  # standard deviations
_MOVED_POINTS = 6
_CELLS = 200  # Of an unbinned channel.
_EVENTS_AT_ONCE = 3_000_000
_QUANTILES = [1e-6, 1e-3, *np.linspace(0.02, 0.98, 25), 1 - 1e-3, 1 - 1e-6]
# Both allow for single precision. A change of this size moves no p-value by as much as its error.
_SLACK_IN_SPREADS = 1e-4
_SLACK_OF_SHAPES = 1e-5


def try_analysis(question: Question, points: Sequence[Mapping[str, float]]) -> Behaviour:
    """The behaviour of all users' code in a question, at each of these scan points."""
    found: Behaviour = {}
    with np.errstate(all="ignore"):
        for parameter in question.spec.parameters:
            if isinstance(prior := parameter.constraint, ScipyConstraint):
                found[f"the prior of {parameter.name!r}"] = _with_slack(prior.frozen.ppf(_QUANTILES))
        for channel in question.spec.channels:
            for sample in channel.samples:
                if _is_users(shape := sample.shape.normaliser):
                    name = f"sample {sample.name!r} of channel {channel.name!r}"
                    found[name] = _try_shape(shape, _edges(channel), question, points)
        if question.statistic.function is not None or question.statistic.kind is not None:
            for point in points:
                # The run itself reports a refusal.
                with suppress(InputError):
                    name = f"the statistic at {label(point)}" if point else "the statistic"
                    found[name] = _try_statistic(FittedModel(replace(question, point=point)))
    return found


def try_simulation(null: UserEnsemble, alternative: UserEnsemble | None, noise: float) -> Behaviour:
    """The behaviour of a generator with its statistic, whose values scatter by `noise`, and its density."""
    functions, random = null.functions, RandomState(0)
    thetas = {}
    for name, ensemble in {"under the null": null, "under the alternative": alternative}.items():
        if ensemble is not None:
            normals = random.normal(size=(_TOYS, len(ensemble.priors)))
            thetas[name] = ensemble.priors.drawn(ensemble.theta, normals)
    if functions.log_density is not None:  # Only then may the other parameters move.
        thetas["in the tails"] = moved = _moved(null.spec.parameters, null.theta, _TOYS)
        moved[:, null.priors.parameters] = thetas["under the null"][:, null.priors.parameters]

    def run(theta: Floats) -> Floats:
        toys = functions.toys(theta, np.random.default_rng(random.randint(2**31)))
        densities = np.zeros(len(theta))
        if functions.log_density is not None:
            densities = functions.log_densities(toys, theta, len(theta))
        return np.column_stack([functions.values(toys, len(theta)), densities])

    found: Behaviour = {}
    for name, theta in thetas.items():
        batches = np.split(theta, range(null.block_size, _TOYS, null.block_size))
        with np.errstate(all="ignore"):
            values, densities = np.vstack([_or_nan(partial(run, part), len(part), 2) for part in batches]).T
        found[f"the statistic of toys {name}"] = _with_slack(values, noise)
        if functions.log_density is not None:
            found[f"log_density {name}"] = _with_slack(densities)
    return found


def _or_nan(attempt: Callable[[], Floats], *shape: int) -> Floats:
    """Users' code need not cope with inputs that no run may give it."""
    try:
        return attempt()
    except Exception:
        return np.full(shape, np.nan)


def _with_slack(values: Floats, noise: float = 0.0) -> list[list[float]]:
    """The slack follows the values' spread, so that a large offset hides nothing."""
    finite = np.isfinite(values)
    distances = np.where(finite, np.abs(values - np.median(values[finite] if finite.any() else 0)), 0)
    rounding = 1e-9 * np.where(finite, np.abs(values), 0)
    slack = noise + _SLACK_IN_SPREADS * (distances + np.median(distances)) + rounding
    return [values.tolist(), slack.tolist()]


def _moved(parameters: Sequence[ParameterSpec], theta: Floats, count: int) -> Floats:
    """Points ever further from `theta`, within their ranges and by at most ten times each value."""
    low, high, free = np.array([(p.low, p.high, not p.fixed) for p in parameters]).reshape(-1, 3).T
    reach = 10 * np.where(theta == 0, 1, np.abs(theta))
    low, high = np.maximum(low, theta - reach), np.minimum(high, theta + reach)
    shares = np.linspace(1 / count, 1, count)[:, None] ** 2
    points: Floats = theta + free * shares * (RandomState(0).uniform(low, high, (count, len(theta))) - theta)
    return points


def _edges(channel: ChannelSpec) -> Floats:
    return channel.edges if channel.binned else np.linspace(channel.edges[0], channel.edges[-1], _CELLS + 1)


def _is_users(shape: Shape) -> bool:
    registered = not type(shape).__module__.startswith("rootpval.")
    return registered or isinstance(shape, FunctionShape | FunctionTemplate)


def _try_shape(
    shape: Shape, edges: Floats, question: Question, points: Sequence[Mapping[str, float]]
) -> list[list[float]]:
    """Under each hypothesis at each scan point, and with its free parameters moved."""
    parameters = [p for p in question.spec.parameters if p.name in shape.parameters]
    hypotheses: list[Mapping[str, float]] = [{}, question.null, question.alternative or {}]
    stated = [{**point, **hypothesis} for point in points for hypothesis in hypotheses]
    thetas = [tuple(values.get(p.name, p.value) for p in parameters) for values in stated]
    thetas += map(tuple, _moved(parameters, np.array(thetas[0]), _MOVED_POINTS))
    random = RandomState(0)
    weights = random.uniform(0.5, 1.5, len(edges) - 1) * random.choice([-1, 1], len(edges) - 1)
    weights /= np.sqrt(len(weights))

    def summary(theta: Sequence[float]) -> Floats:
        """Its height, and a sum in which faint bins count as much as full ones."""
        values = {p.name: np.full((1, 1), value) for p, value in zip(parameters, theta, strict=True)}
        contents = np.ravel(shape.integrator(edges, values)(values))
        height = np.abs(contents).max()
        return np.array([np.log(height), np.sum(weights * np.arcsinh(1e9 * contents / height))])

    found = np.concatenate([_or_nan(partial(summary, theta), 2) for theta in dict.fromkeys(thetas)])
    return [found.tolist(), [_SLACK_OF_SHAPES] * len(found)]


def _try_statistic(fitted: FittedModel) -> list[list[float]]:
    model, centres = fitted.model, _centres(fitted)
    events = sum(centres[channel.name].sum() for channel in model.unbinned)
    if events > MAX_EVENTS_PER_TOY:
        raise InputError("The toys would be too large.")
    toys = int(np.clip(_EVENTS_AT_ONCE // (events + model.bin_count + 1), 2, _TOYS))

    def values(distances: Floats) -> Floats:
        return _or_nan(lambda: fitted.statistic(_experiments(model, centres, distances)).y, toys)

    bulk, again = values(np.zeros(toys)), values(np.zeros(toys))
    tails = values(np.linspace(2, _LARGEST_BUMP, toys) * np.resize([1, 1, -1], toys))
    # A statistic with random numbers of its own can be compared only as far as it repeats itself.
    return _with_slack(np.append(bulk, tails), 5 * np.nan_to_num(np.abs(bulk - again)).max())


def _centres(fitted: FittedModel) -> dict[str, Floats]:
    """Counts around which toys are drawn: the data or, without them, what the null expects."""
    data, centres = fitted.question.data, {}
    for channel in fitted.model.channels:
        name, edges = channel.name, _edges(channel)
        if data is not None:
            centres[name] = data[name] if channel.binned else np.histogram(data[name], edges)[0]
        else:
            below = np.append(0, np.cumsum(fitted.context.null[name]))
            centres[name] = np.diff(np.interp(edges, fitted.context.edges[name], below))
    return centres


def _experiments(model: Model, centres: Mapping[str, Floats], distances: Floats) -> Experiments:
    random, counts, events = RandomState(0), [np.empty((len(distances), 0))], []
    for channel in model.channels:
        drawn = np.array(list(_counts(random, centres[channel.name], distances, channel.events)))
        if channel.binned:
            counts.append(drawn)
            continue
        edges, sizes = _edges(channel), drawn.sum(axis=1)
        values = np.full((len(drawn), sizes.max()), edges[0])
        for row, cells in zip(values, drawn, strict=True):
            places = random.permutation(np.repeat(edges[:-1], cells))
            row[: len(places)] = places + (edges[1] - edges[0]) * random.uniform(size=len(places))
        events.append(Events(values, sizes))
    return model.with_observed_constraints(np.hstack(counts), events)


def _counts(random: RandomState, centre: Floats, distances: Floats, total: int | None) -> Iterator[Integers]:
    """For each distance, counts with a bump or dip of so many standard deviations, of any place and width."""
    bins = np.arange(len(centre))
    for distance in distances:
        bump = np.exp(-(((bins - random.randint(len(bins))) / len(bins) ** random.uniform()) ** 2))
        # The root of a count has a standard deviation of one half.
        roots = np.sqrt(np.maximum(centre, 0)) + distance / 2 * bump / np.sqrt(np.sum(bump**2))
        means = np.maximum(roots, 1e-3) ** 2
        yield random.poisson(means) if total is None else random.multinomial(total, means / means.sum())
