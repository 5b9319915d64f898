"""The inner loop of the screen: a block of centres against two vectors of points, summed in registers.

Each is f(points, t, centers, i, rows, results, at), on arrays whose rows are TILE long and at offsets into
them. It sums over so many `rows` of 2·LANES points and BLOCK centres, and writes a row for each centre.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from stream_wkm.core.assign.tiles import TILE
from stream_wkm.core.simd import LANES, ROUGH, call, element, integers, lanes, spread

#: Centres in a block: as many as leave its sums in registers.
BLOCK = LANES // 2
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), integers(32, LANES)


def _block(
    kind: ir.VectorType,
    add: Callable[..., Any],
    finish: Callable[..., Any] | None = None,
    merge: Callable[..., Any] | None = None,
) -> Any:
    """Sums of this kind grow by add(builder, sum, points, center).

    They run from 0 and end as finish(builder, sum) or, with no finish, run from the centres' next row. With
    merge(builder, sum, sum), the block has one row of results.
    """

    @intrinsic
    def block(_: Any, points: Any, t: Any, centers: Any, i: Any, rows: Any, results: Any, at: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            number = values[4].type
            tile, table, target = (
                element(context, builder, signature.args[n], values[n], values[n + 1]) for n in (0, 2, 5)
            )

            def cell(first: Any, row: Any, column: int) -> Any:
                return builder.gep(builder.gep(first, [builder.mul(row, number(TILE))]), [number(column)])

            def vector(first: Any, row: Any, side: int) -> Any:
                return builder.bitcast(cell(first, row, side * LANES), _FLOATS.as_pointer())

            def center(row: Any, n: int) -> Any:
                return spread(context, builder, builder.load(cell(table, row, n)), types.float32, ROUGH)

            starts = [kind(None) if finish else center(values[4], n) for n in range(BLOCK)]
            sums = [[cgutils.alloca_once_value(builder, start) for _ in range(2)] for start in starts]
            with cgutils.for_range(builder, values[4]) as loop:
                sides = [builder.load(vector(tile, loop.index, side), align=4) for side in range(2)]
                for n, pair in enumerate(sums):
                    value = center(loop.index, n)
                    for x, slot in zip(sides, pair, strict=True):
                        builder.store(add(builder, builder.load(slot), x, value), slot)
            for side, slots in enumerate(zip(*sums, strict=True)):
                ends = [
                    finish(builder, builder.load(slot)) if finish else builder.load(slot) for slot in slots
                ]
                for n, value in enumerate([reduce(partial(merge, builder), ends)] if merge else ends):
                    builder.store(value, vector(target, number(n), side), align=4)

        return types.none(points, types.intp, centers, types.intp, types.intp, results, types.intp), emit

    return block


def _add_pairs(builder: Any, sums: Any, x: Any, center: Any) -> Any:
    """LLVM knows this shape, and makes one instruction of it where the processor has one."""
    short, long = integers(16, 2 * LANES), integers(32, 2 * LANES)
    products = builder.mul(*(builder.sext(builder.bitcast(side, short), long) for side in (x, center)))
    even, odd = (builder.shuffle_vector(products, products, lanes(range(n, 2 * LANES, 2))) for n in (0, 1))
    return builder.add(sums, builder.add(even, odd))


def _add_product(builder: Any, sums: Any, x: Any, center: Any) -> Any:
    return call(builder, "llvm.fmuladd", x, center, sums)


#: Dot products, plus a constant for each centre.
block_products = _block(_FLOATS, _add_product)
#: The least of those. Padding, which comes last and may give NaN, is passed over.
least_product = _block(_FLOATS, _add_product, merge=lambda b, x, y: b.select(b.fcmp_ordered("<", y, x), y, x))
#: Dot products of packed tiles.
block_packed_products = _block(_INTEGERS, _add_pairs, lambda b, sums: b.sitofp(sums, _FLOATS))
#: Squared Manhattan distances.
block_distances = _block(
    _FLOATS,
    lambda b, sums, x, c: b.fadd(sums, call(b, "llvm.fabs", b.fsub(x, c))),
    lambda b, sums: b.fmul(sums, sums),
)
