"""Count the levels of many columns at once, from cells that are a byte with a field for each level."""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from unmiss.simd import address, intrinsic

WIDTH = 32
# A byte holds four counts of two bits. Three rows add without a carry, five such sums fit four bits, and 17 of those 8.
FIELDS, RUN, MOST_RUNS = 4, 15, 17

_BYTES = ir.VectorType(ir.IntType(8), WIDTH)


@intrinsic
def tally(_: Any, packed: Any, offset: Any, rows: Any, start: Any, n_runs: Any, sums: Any, place: Any) -> Any:
    """Add up each two-bit field over some vectors of bytes, into as many vectors of bytes in `sums`.

    The vectors lie beyond `offset` by the amounts in `rows` (uint32), of which `n_runs` times `RUN` are read. This
    needs only additions and shifts, and so is as quick on a processor that cannot count a vector's bits.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def split(vector: Any, bits: int, mask: int) -> list[Any]:
            shifted = builder.lshr(vector, _BYTES([bits] * WIDTH))
            return [builder.and_(part, _BYTES([mask] * WIDTH)) for part in (vector, shifted)]

        def read(run: Any, row: int) -> Any:
            beyond = builder.zext(builder.load(builder.gep(run, [size(row)])), size)
            return builder.load(builder.bitcast(builder.gep(base, [beyond]), _BYTES.as_pointer()), align=1)

        size = values[4].type
        base = address(context, builder, signature.args, values, ir.IntType(8))
        listed = address(context, builder, signature.args[2:], values[2:], ir.IntType(32))
        totals = [cgutils.alloca_once_value(builder, _BYTES(None)) for _ in range(FIELDS)]
        builder.assume(builder.icmp_signed(">", values[4], size(0)))
        with cgutils.for_range(builder, values[4]) as loop:
            run = builder.gep(listed, [builder.mul(loop.index, size(RUN))])
            threes = [reduce(builder.add, [read(run, row + k) for k in range(3)]) for row in range(0, RUN, 3)]
            for first, nibbles in enumerate(zip(*(split(three, 2, 0x33) for three in threes), strict=True)):
                for total, part in zip(totals[first::2], split(reduce(builder.add, nibbles), 4, 0x0F), strict=True):
                    builder.store(builder.add(builder.load(total), part), total)
        out = address(context, builder, signature.args[5:], values[5:], _BYTES)
        for field, total in enumerate(totals):
            builder.store(builder.load(total), builder.gep(out, [size(field)]), align=1)

    return types.void(packed, types.intp, rows, types.intp, types.intp, sums, types.intp), emit
