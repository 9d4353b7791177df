"""Arithmetic for kernels whose order is written out, so that it rounds alike at any vector width.

A compiler vectorises a sum only if it may reorder it. Here term i goes to lane i mod 8. The lanes are then
folded in half three times, and each narrower vector takes the next terms if enough are left to fill it.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rootpval._util.arrays import Floats
from rootpval._util.compiled import inlined


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    suffix = f"v{a.type.count}f64" if isinstance(a.type, ir.VectorType) else "f64"
    kind = ir.FunctionType(a.type, [a.type] * 3)
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.{suffix}")
    return builder.call(function, [a, b, c])


@intrinsic  # type: ignore[untyped-decorator]
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the processor has it."""
    return types.float64(*[types.float64] * 3), lambda _, builder, __, values: _multiply_add(builder, *values)


def _lanes(builder: Any, vector: Any, which: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(which))(list(which)))


def _reduction(multiplies: bool) -> Any:
    """The sum or product of weights * row, for each of a tuple of rows as long as the first at least."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def load(kind: Any, value: Any, i: Any, vector: Any) -> Any:
            if kind == types.float64:
                first = builder.insert_element(vector(None), value, i.type(0))
                return _lanes(builder, first, [0] * vector.count)
            address = builder.gep(context.make_array(kind)(context, builder, value).data, [i])
            return builder.load(builder.bitcast(address, vector.as_pointer()), align=8)

        row_kind, rows = signature.args[0].dtype, cgutils.unpack_tuple(builder, arguments[0])
        size = context.make_array(row_kind)(context, builder, rows[0]).nitems
        neutral = ir.VectorType(ir.DoubleType(), 8)([float(multiplies)] * 8)
        start, results = size.type(0), [neutral] * len(rows)
        for width in (8, 4, 2, 1):
            vector, stop = ir.VectorType(ir.DoubleType(), width), builder.and_(size, size.type(-width))
            slots = [cgutils.alloca_once_value(builder, result) for result in results]
            with cgutils.for_range_slice(builder, start, stop, size.type(width)) as (i, _):
                weights = load(signature.args[1], arguments[1], i, vector)
                for row, slot in zip(rows, slots, strict=True):
                    terms, before = load(row_kind, row, i, vector), builder.load(slot)
                    if multiplies:
                        builder.store(builder.fmul(builder.fmul(terms, weights), before), slot)
                    else:
                        builder.store(_multiply_add(builder, terms, weights, before), slot)
            start, results = stop, [builder.load(slot) for slot in slots]
            if width > 1:
                fold = builder.fmul if multiplies else builder.fadd
                halves = range(width // 2), range(width // 2, width)
                results = [fold(*(_lanes(builder, result, half) for half in halves)) for result in results]
        return cgutils.pack_array(builder, [builder.extract_element(r, size.type(0)) for r in results])

    def typed(_: Any, rows: Any, weights: Any) -> Any:
        kinds = rows.dtype, weights
        if all(k == types.float64 or (k.dtype, k.layout) == (types.float64, "C") for k in kinds):
            return types.UniTuple(types.float64, len(rows))(rows, weights), generate
        return None

    return intrinsic(typed)


dots, products = _reduction(multiplies=False), _reduction(multiplies=True)


@inlined
def dot(row: Floats, weights: Floats | float) -> float:
    """The sum over a contiguous row, weighted by one number or by the start of another row."""
    return dots((row,), weights)[0]  # type: ignore[no-any-return]
