"""A spec compiled for batches of parameter points."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from rootpval._util.arrays import Flags, Floats
from rootpval.model.block import Block
from rootpval.model.constraints import Constraints, support
from rootpval.model.experiments import Events, Experiments
from rootpval.model.likelihood import Likelihood
from rootpval.model.modifiers import BinFactors, ShapeSystematic
from rootpval.model.priors import Priors
from rootpval.model.spec import ModelSpec, Normal

_GUARDS = 64
_REFERENCES = 32


class Model:
    """Rates and the likelihood, for parameter points `theta` of shape (points, parameters).

    Parameters
    ----------
    adjustable
        Fixed parameters that a hypothesis sets. The other fixed ones are compiled in.

    Attributes
    ----------
    channels
        Binned ones first.
    bins
        Where each binned channel lies in `Experiments.counts`.
    """

    def __init__(self, spec: ModelSpec, adjustable: Collection[str] = ()) -> None:
        self.spec, self.adjustable = spec, frozenset(adjustable)
        parameters = spec.parameters
        self.names = tuple(parameter.name for parameter in parameters)
        self.index = {name: i for i, name in enumerate(self.names)}
        self.low: Floats = np.array([support(parameter)[0] for parameter in parameters], dtype=np.float64)
        self.high: Floats = np.array([support(parameter)[1] for parameter in parameters], dtype=np.float64)
        self.values = np.clip([parameter.value for parameter in parameters], self.low, self.high)
        self.free: Flags = np.array([not parameter.fixed for parameter in parameters], dtype=bool)
        self.constraints = Constraints(parameters, spec.covariances)
        self.priors = Priors(spec)
        self.has_prior = self.mask([self.names[i] for i in self.priors.parameters])
        self.varies = self.free | self.has_prior | self.mask(self.adjustable)

        binned = [channel for channel in spec.channels if channel.binned]
        self.unbinned = [channel for channel in spec.channels if not channel.binned]
        self.channels = binned + self.unbinned
        starts = np.cumsum([0] + [len(channel.edges) - 1 for channel in binned])
        self.bins = {channel.name: slice(*starts[i : i + 2]) for i, channel in enumerate(binned)}
        self.bin_count = int(starts[-1])
        constants = {name: float(self.values[i]) for name, i in self.index.items() if not self.varies[i]}
        groups = ([binned] if binned else []) + [[channel] for channel in self.unbinned]
        with np.errstate(all="ignore"):
            self.blocks = [Block(group, self.index, constants, self.references) for group in groups]
        self.at_rest = Likelihood(self, self.mask([]))

    def mask(self, names: Collection[str]) -> Flags:
        mask = np.zeros(len(self.names), dtype=bool)
        mask[[self.index[name] for name in names]] = True
        return mask

    @cached_property
    def in_shapes(self) -> Flags:
        """The parameters on which some sample's shape depends."""
        return self.mask({name for c in self.channels for s in c.samples for name in s.shape.parameters})

    def point(self, values: Mapping[str, float], others: Floats | None = None) -> Floats:
        """One parameter point with these values, and the rest from `others` or the nominal ones."""
        theta = (self.values if others is None else others).copy()
        theta[[self.index[name] for name in values]] = list(values.values())
        return theta

    def columns(self, theta: Floats) -> dict[str, Floats]:
        """The points as shapes and expressions take them."""
        return {name: theta[:, i : i + 1] for name, i in self.index.items()}

    def prior_interval(self, sigmas: float) -> tuple[Floats, Floats]:
        """Each parameter's range, narrowed to this many standard deviations of its prior."""
        ends = self.priors.drawn(self.values, np.outer([-sigmas, sigmas], np.ones(len(self.priors))))
        for covariance in self.spec.covariances:
            which = [self.index[name] for name in covariance.names]
            ends[:, which] = self.values[which] + np.outer(
                [-sigmas, sigmas], np.sqrt(np.diag(covariance.matrix))
            )
        low, high = np.where(self.has_prior, np.clip(ends, self.low, self.high), [self.low, self.high])
        return low, high

    @cached_property
    def plausible(self) -> tuple[Floats, Floats]:
        """A finite box that a fit or a draw is likely to stay in."""
        low, high = self.prior_interval(4)
        reach = np.where(self.values == 0, 1, np.abs(self.values))
        low = np.where(np.isfinite(low), low, self.values - reach)
        high = np.where(np.isfinite(high), high, self.values + reach)
        return np.where(self.varies, low, self.values), np.where(self.varies, high, self.values)

    @cached_property
    def references(self) -> dict[str, Floats]:
        """The nominal point, then others from the plausible box."""
        points = np.random.default_rng(0).uniform(*self.plausible, (_REFERENCES, len(self.names)))
        return self.columns(np.vstack([self.values, points]))

    @cached_property
    def bin_owners(self) -> dict[int, int]:
        """Bin -> a Gaussian-constrained parameter that scales only it, so has a closed-form optimum."""
        places: dict[str, set[int]] = {}
        elsewhere: set[str] = set()
        for channel in self.channels:
            for sample in channel.samples:
                elsewhere |= sample.overall_parameters
                for b, names in enumerate(
                    zip(*(m.names for m in sample.modifiers_of(BinFactors)), strict=True)
                ):
                    for name in filter(None, names):
                        places.setdefault(name, set()).add(self.bins[channel.name].start + b)
                        if channel.events is not None or names.count(name) > 1:
                            elsewhere.add(name)
        return {
            int(min(bins)): self.index[name]
            for name, bins in places.items()
            if len(bins) == 1 and name not in elsewhere
            if isinstance(self.spec.parameters[self.index[name]].constraint, Normal)
        }

    @cached_property
    def guards(self) -> list[Floats]:
        """Per unbinned channel, points that keep a fit from making the density negative between events.

        A channel whose samples stay non-negative far beyond the plausible box needs none.
        """
        low, high = self.plausible
        reach = 100 * (high - low)
        low, high = np.maximum(self.low, low - reach), np.minimum(self.high, high + reach)
        shares = np.random.default_rng(0).choice([0, 0.25, 0.5, 0.75, 1], (2 * _REFERENCES, len(low)))
        values, guards = self.columns(low + shares * (high - low)), []
        for channel in self.unbinned:
            x, negative = np.linspace(channel.edges[0], channel.edges[-1], _GUARDS), False
            with np.errstate(all="ignore"):
                for sample in channel.samples:
                    parts = [
                        sample.shape.density(x[None], values),
                        *(e.evaluate(values) for e in sample.factors),
                    ]
                    negative |= bool(sample.modifiers_of(ShapeSystematic)) or any(
                        np.any(p < 0) for p in parts
                    )
            guards.append(x if negative else x[:0])
        return guards

    def binned_on(self, meshes: Sequence[Floats]) -> "Model":
        """The same model with each unbinned channel cut into cells, so that Asimov data are counts."""
        if not self.unbinned:
            return self
        cut = [
            replace(channel, edges=mesh, binned=True)
            for channel, mesh in zip(self.unbinned, meshes, strict=True)
        ]
        channels = (*self.channels[: len(self.bins)], *cut)
        return Model(replace(self.spec, channels=channels), self.adjustable)

    def expected(self, theta: Floats) -> Floats:
        """Expected counts (points, bins) in the binned channels."""
        return self.at_rest.rates(0, theta, np.empty((1, 0))) if self.bins else np.empty((len(theta), 0))

    def density(self, channel: int, theta: Floats, x: Floats) -> Floats:
        """Expected events per unit of x (points, len(x)) in the unbinned channel with this number."""
        return self.at_rest.rates(bool(self.bins) + channel, theta, np.concatenate([x[:1], x])[None])[:, 1:]

    def observed(self, data: Mapping[str, Floats]) -> Experiments:
        """The data as one experiment, from counts or events by channel."""
        counts = np.concatenate([np.empty(0), *(data[name] for name in self.bins)])[None]
        values = [np.array(data[channel.name], dtype=np.float64) for channel in self.unbinned]
        return self.with_observed_constraints(counts, [Events(x[None], np.array([len(x)])) for x in values])

    def with_observed_constraints(self, counts: Floats, events: Sequence[Events] = ()) -> Experiments:
        normals = np.zeros((len(counts), len(self.constraints.gaussian)))
        return Experiments(
            counts, events, normals, np.tile(self.constraints.observed_counts, (len(counts), 1))
        )

    def asimov(self, theta: Floats) -> Experiments:
        """Experiments without fluctuations, for a model whose channels are all binned."""
        with np.errstate(all="ignore"):
            return Experiments(
                self.expected(theta),
                (),
                self.constraints.global_normal_means(theta),
                self.constraints.global_count_means(theta),
            )

    def log_density(self, theta: Floats, experiments: Experiments) -> Floats:
        """ln L for each point, up to a constant per experiment. A single experiment serves all points."""
        if len(experiments) == 1:
            experiments = experiments.take(np.zeros(len(theta), dtype=np.int64))
        objective = self.at_rest.bind(experiments, theta)
        return -objective(np.arange(len(theta)), np.empty((len(theta), 0))).value
