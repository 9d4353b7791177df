"""Channels compiled to arrays. All binned channels form one block, and each unbinned channel its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval.errors import InputError
from rootpval.formula.dual import Dual, derivatives_of, linear, value_of
from rootpval.formula.expression import Expression
from rootpval.model import modifiers, rate_kernels
from rootpval.model.rate_kernels import Step, Tables, Work
from rootpval.model.shapes import Integrator, Shape, Values
from rootpval.model.shapes.quadrature import Density
from rootpval.model.spec import ChannelSpec, SampleSpec


def _table(rows: Sequence[Any], *columns: int) -> Integers:
    return np.array(rows, dtype=np.int64).reshape(-1, *columns)


@dataclass(frozen=True, eq=False)
class _Entry:
    """A sample in its place. `static` holds its integrals if no parameter can change them."""

    sample: SampleSpec
    first: int
    bins: int
    density: Density
    integrate: Integrator
    normalise: Integrator | None
    static: Floats | None

    def total(self, values: Values, integrals: Any) -> Any:
        """The integral to which the sample's `expected` refers."""
        if self.normalise:
            return self.normalise(values)
        return integrals if self.bins == 1 else linear(lambda x: x.sum(axis=-1, keepdims=True), integrals)


class Block:
    """The tables that do not depend on which parameters are free.

    Parameters
    ----------
    index
        The column of each parameter.
    constants
        The parameters that never change.
    references
        Plausible values of all parameters, for choosing quadratures.
    """

    def __init__(
        self,
        channels: Sequence[ChannelSpec],
        index: Mapping[str, int],
        constants: Mapping[str, float],
        references: Values,
    ) -> None:
        self.binned, self.index, self.constants = channels[0].binned, index, constants
        self.entries: list[_Entry] = []
        self.expressions: dict[Expression, int] = {}
        self.morphs: list[tuple[Shape, Shape, Shape]] = []
        self._bends: list[tuple[float, ...]] = []
        self._pool: list[Floats] = []
        self._pooled = self.bins = 0
        samples, totals, scales = [], [], []
        bin_parameters: list[int] = []
        self.factors: list[list[int]] = []
        norms: list[modifiers.NormSystematic] = []
        morphs: list[tuple[int, int, int]] = []
        bin_factors: list[int] = []
        work = 0
        for channel in channels:
            bins = len(channel.edges) - 1
            if channel.events is not None:
                totals.append((self.bins, self.bins + bins, channel.events))
            for sample in channel.samples:
                entry = self._entry(sample, channel.edges, references)
                row = self._pooled_row(entry.static) if self.binned and entry.static is not None else 0
                place = [self.bins, bins * self.binned, 0, row, work]
                samples.append([*place, 0, len(norms), len(morphs), 0, len(bin_factors)])
                work += bins
                self.entries.append(entry)
                scales.append(self._add_factors(entry))
                norms += sample.modifiers_of(modifiers.NormSystematic)
                morphs += self._morphs(entry, channel.edges, references)
                for factors in sample.modifiers_of(modifiers.BinFactors):
                    bin_factors.append(len(bin_parameters))
                    bin_parameters += [-1 if name is None else index[name] for name in factors.names]
            self.bins += bins
        samples.append([0, 0, 0, 0, work, 0, len(norms), len(morphs), 0, len(bin_factors)])
        self.pool = np.concatenate([np.empty(0), *self._pool])
        nothing = _table([])
        self.tables = Tables(
            samples=_table(samples, 10),
            scales=np.array(scales),
            factors=nothing,
            factor_starts=nothing,
            factor_slots=nothing,
            norms=_table([index[systematic.parameter] for systematic in norms]),
            norm_coefficients=modifiers.norm_coefficients(norms),
            morphs=_table(morphs, 3),
            morph_coefficients=np.array(self._bends, dtype=np.float64).reshape(-1, 4),
            derivatives=nothing,
            bin_factors=_table(bin_factors),
            bin_parameters=_table(bin_parameters),
            profiled=nothing,
            totals=_table(totals, 3),
            slots=nothing,
        )

    def _entry(self, sample: SampleSpec, edges: Floats, references: Values) -> _Entry:
        shape = sample.shape
        integrate = shape.integrator(edges, references)
        separate = sample.expected is not None and shape.normaliser is not shape
        normalise = shape.normaliser.integrator(edges[[0, -1]], references) if separate else None
        static = np.ravel(integrate(self.constants)) if shape.parameters <= self.constants.keys() else None
        density = shape.density if self.binned else shape.density_function(references)
        return _Entry(sample, self.bins, len(edges) - 1, density, integrate, normalise, static)

    def _pooled_row(self, row: Floats) -> int:
        self._pool.append(row)
        self._pooled += len(row)
        return self._pooled - len(row)

    def _add_factors(self, entry: _Entry) -> float:
        """Register the factors that can change, and return the product of the others."""
        sample, scale, columns = entry.sample, 1.0, []
        for expression in sample.factors:
            if expression.names <= self.constants.keys():
                scale *= float(expression.evaluate(self.constants))
            else:
                columns.append(self.expressions.setdefault(expression, len(self.expressions)))
        self.factors.append(columns)
        if sample.expected is not None and entry.static is not None:
            scale /= np.ravel(entry.total(self.constants, entry.static))[0]
        return scale

    def _morphs(self, entry: _Entry, edges: Floats, references: Values) -> list[tuple[int, int, int]]:
        """Rows of the odd and even parts. Unbinned rows start as integrals and get their events later."""
        rows = []
        for systematic in entry.sample.modifiers_of(modifiers.ShapeSystematic):
            shapes = (systematic.up, entry.sample.shape, systematic.down)
            if entry.static is None:
                raise InputError(
                    f"Sample {entry.sample.name!r} has varied templates, "
                    "so its own cannot depend on parameters."
                )
            up, down = (
                np.ravel(shape.integrator(edges, references)(self.constants)) for shape in shapes[::2]
            )
            odd, even = (up - down) / 2, (up + down) / 2 - entry.static
            if self.binned and not (odd.any() or even.any()):
                continue
            self.morphs.append(shapes)
            self._bends.append(modifiers.SHAPE_INTERPOLATIONS[systematic.interpolation])
            rows.append((self.index[systematic.parameter], self._pooled_row(odd), self._pooled_row(even)))
        return rows


class Layout:
    """A block for one choice of free parameters: it evaluates what the kernels cannot.

    Parameters
    ----------
    slots
        Each parameter's place among the free ones, or -1.
    profiled
        Per bin, the parameter that the kernel solves for, or -1.
    """

    def __init__(self, block: Block, slots: Integers, profiled: Integers) -> None:
        self.block, self.free = block, int((slots >= 0).sum())

        def slots_of(names: frozenset[str]) -> list[int]:
            return sorted(int(slots[block.index[name]]) for name in names if slots[block.index[name]] >= 0)

        samples = block.tables.samples.copy()
        factors: list[int] = []
        derivatives: list[tuple[int, int]] = []
        self._factor_slots = [slots_of(expression.names) for expression in block.expressions]
        self._changing: list[tuple[_Entry, int | None, list[int]]] = []
        self._held: list[_Entry] = []
        # Per sample, the factors that no free parameter moves. While one is zero, its shape is not needed.
        self._switches: dict[_Entry, list[Expression]] = {}
        expressions = list(block.expressions)
        self._rows = 0
        names = {name for expression in block.expressions for name in expression.names}
        for s, entry in enumerate(block.entries):
            samples[s, [rate_kernels.FACTORS, rate_kernels.DERIVATIVES]] = len(factors), len(derivatives)
            factors += block.factors[s]
            self._switches[entry] = [expressions[k] for k in block.factors[s] if not self._factor_slots[k]]
            moving = slots_of(entry.sample.shape.parameters)
            names |= entry.sample.shape.parameters
            row = None
            if moving or (block.binned and entry.static is None):
                row = self._rows
                samples[s, [rate_kernels.VARIES, rate_kernels.ROW]] = 1, row
                derivatives += [(slot, row + (k + 1) * entry.bins) for k, slot in enumerate(moving)]
                self._rows += (1 + len(moving)) * entry.bins
            elif not block.binned:
                samples[s, rate_kernels.ROW] = len(block.pool) + len(self._held)
                self._held.append(entry)
            if entry.static is None:
                self._changing.append((entry, row, moving))
                if entry.sample.expected is not None:
                    factors.append(len(self._factor_slots))
                    self._factor_slots.append(moving)
        samples[-1, [rate_kernels.FACTORS, rate_kernels.DERIVATIVES]] = len(factors), len(derivatives)
        self._inputs = [
            (name, block.index[name], int(slots[block.index[name]]))
            for name in names - block.constants.keys()
        ]
        self.tables = block.tables._replace(
            samples=samples,
            factors=_table(factors),
            factor_starts=_table(np.cumsum([0, *map(len, self._factor_slots)]).tolist()),
            factor_slots=_table([slot for group in self._factor_slots for slot in group]),
            derivatives=_table(derivatives, 2),
            profiled=profiled if block.binned else _table([]),
            slots=slots,
        )

    @property
    def rows_per_toy(self) -> int:
        """Values (or unbinned rows) that one experiment keeps in memory."""
        return self._rows + (self.block.bins if self.block.binned else len(self.block.pool) + len(self._held))

    def _values(self, theta: Floats) -> dict[str, Any]:
        values: dict[str, Any] = dict(self.block.constants)
        for name, column, slot in self._inputs:
            value = theta[:, column : column + 1]
            # Fits start every toy at one point, where bins need only one evaluation.
            if len(theta) > 1 and value[0, 0] == value[-1, 0] and (value == value[0, 0]).all():
                value = value[:1]
            values[name] = Dual(value, {slot: 1.0}) if slot >= 0 else value
        return values

    def _is_off(self, entry: _Entry, values: Values) -> bool:
        return any(not np.count_nonzero(switch.evaluate(values)) for switch in self._switches[entry])

    def fixed_rows(self, theta: Floats, x: Floats) -> Floats:
        """The pool of rows that no free parameter touches, at the points `x` if unbinned."""
        block = self.block
        if block.binned:
            return block.pool[None]
        values = self._values(theta)
        rows = np.empty((len(theta), len(block.pool) + len(self._held), x.shape[1]))
        for k, shapes in enumerate(block.morphs):
            up, nominal, down = (shape.density(x, values) for shape in shapes)
            rows[:, 2 * k], rows[:, 2 * k + 1] = (up - down) / 2, (up + down) / 2 - nominal
        rows[:, : len(block.pool), 0] = block.pool
        for k, entry in enumerate(self._held, start=len(block.pool)):
            if self._is_off(entry, values):
                rows[:, k] = 0
                continue
            rows[:, k] = entry.density(x, values)
            rows[:, k, :1] = entry.integrate(values) if entry.static is None else entry.static
        return rows.reshape(len(theta), -1)

    def step(self, theta: Floats, points: Callable[[], Floats], stride: int) -> Step:
        """Evaluate the factors and shapes at `theta`. `points` gives x for an unbinned block."""
        values, toys = self._values(theta), len(theta)
        factors = [expression.evaluate(values) for expression in self.block.expressions]
        varying = np.empty((toys, self._rows * stride))
        x = points() if self._rows and not self.block.binned else np.empty(0)
        for entry, row, moving in self._changing:
            off = self._is_off(entry, values)
            integrals = 0.0 if off else entry.integrate(values)
            if entry.sample.expected is not None:
                factors.append(0.0 if off else 1 / entry.total(values, integrals))
            if row is None:
                continue
            target = varying[:, row * stride :]
            if not self.block.binned:
                _store(0.0 if off else entry.density(x, values), moving, target, stride, stride)
            _store(integrals, moving, target, entry.bins * stride, entry.bins)
        table, slopes = np.empty((toys, len(factors))), np.empty((toys, len(self.tables.factor_slots)))
        for k, factor in enumerate(factors):
            table[:, k : k + 1] = value_of(factor)
            for j, slot in enumerate(self._factor_slots[k], start=self.tables.factor_starts[k]):
                slopes[:, j : j + 1] = derivatives_of(factor).get(slot, 0.0)
        return Step(theta, table, slopes, varying)

    def work(self, stride: int) -> Work:
        size, cells = self.block.bins * stride, self.tables.samples[-1, rate_kernels.WORK] * stride
        lengths = (size, size, size, size, cells, cells, len(self.tables.scales), len(self.tables.norms))
        return Work(*(*map(np.zeros, lengths), np.empty((self.free, size))))


def _store(result: Any, slots: Sequence[int], target: Floats, spacing: int, length: int) -> None:
    """Write a value and its derivatives as consecutive rows."""
    target[:, :length] = value_of(result)
    for k, slot in enumerate(slots, start=1):
        target[:, k * spacing : k * spacing + length] = derivatives_of(result).get(slot, 0.0)
