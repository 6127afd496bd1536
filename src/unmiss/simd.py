"""Short vectors of numbers, or lanes, that a kernel can hold in registers.

Numba vectorises one loop at a time, and so passes every intermediate result through memory. These operations are
LLVM's portable vector ones, which compile to whatever the processor has. Lanes take arithmetic and comparisons, with
each other or with a number. A count of lanes is a constant, and a power of two. A place in an array is a tuple of
indices or an offset into its elements, and is not checked.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from unmiss.arrays import Array

Emit = Callable[..., Any]

intrinsic: Any = extending.intrinsic  # Numba's annotation takes the typing context for an argument of the call.

_CACHE_LINE = 64
_INDEX = ir.IntType(32)
_LEAST_EXPONENT = -40.0  # Products of smaller results would be subnormal, which is slow on some processors.


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count))


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """An array that starts on a cache line, so that no load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def padded(count: int, lanes: int) -> int:
    return -(-count // lanes) * lanes


def address(context: Any, builder: Any, kinds: Any, values: Any, pointee: Any) -> Any:
    """A pointer to a place in an array, given the types and the values of the two."""
    builder.function.attributes.add("optsize")  # Unrolling loops that are on lanes already costs more than it gains.
    array = context.make_array(kinds[0])(context, builder, values[0])
    if not isinstance(kinds[1], types.Integer):
        parts = enumerate(cgutils.unpack_tuple(builder, values[1]))
        indices = [context.cast(builder, index, kinds[1][axis], types.intp) for axis, index in parts]
        pointer = cgutils.get_item_pointer(context, builder, kinds[0], array, indices)
    else:
        pointer = builder.gep(array.data, [context.cast(builder, values[1], kinds[1], types.intp)])
    return builder.bitcast(pointer, pointee.as_pointer())


def _picked(builder: Any, vector: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(lanes))(list(lanes)))


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any, wanted: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return value
    number = context.cast(builder, value, kind, wanted.dtype)
    first = builder.insert_element(context.get_value_type(wanted)(None), number, _INDEX(0))
    return _picked(builder, first, [0] * wanted.count)


def _shared(kinds: Any) -> Lanes | None:
    """The type of the lanes among some operands, if they agree."""
    found = {kind for kind in kinds if isinstance(kind, Lanes)}
    return found.pop() if len(found) == 1 else None


def _lowered(emit: Emit, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    wanted = next(kind for kind in reversed(signature.args) if isinstance(kind, Lanes))
    return emit(
        builder, *(_as_lanes(context, builder, *own, wanted) for own in zip(values, signature.args, strict=True))
    )


def _is_float(vector: Any) -> bool:
    return not isinstance(vector.type.element, ir.IntType)


def _call(name: str, builder: Any, vector: Any) -> Any:
    name = f"llvm.{name}.v{vector.type.count}{vector.type.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector.type, [vector.type]), name)
    return builder.call(function, [vector])


def _arithmetic(name: str, builder: Any, a: Any, b: Any) -> Any:
    # Sums keep the order in which they are written, so that a lane's result does not depend on its place.
    return getattr(builder, f"f{name}")(a, b, flags=["contract"]) if _is_float(a) else getattr(builder, name)(a, b)


def _compare(sign: str, builder: Any, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if _is_float(a) else builder.icmp_signed)(sign, a, b)


def _extreme(sign: str, builder: Any, a: Any, b: Any) -> Any:
    return builder.select(_compare(sign, builder, a, b), a, b)


def _overload(function: Any, emit: Emit, dtype: Any = None) -> None:
    def typer(a: Any, b: Any) -> Lanes | None:
        kind = _shared([a, b])
        return kind and Lanes(dtype or kind.dtype, kind.count)

    type_callable(function)(lambda _: typer)
    for operands in (Lanes, types.Any), (types.Number, Lanes):
        lower_builtin(function, *operands)(partial(_lowered, emit))


for _name, _instruction in {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "truediv": "div",
    "and": "and_",
    "or": "or_",
}.items():
    for _form in "", "i":
        _overload(getattr(operator, f"__{_form}{_name}__"), partial(_arithmetic, _instruction))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _overload(getattr(operator, _name), partial(_compare, _sign), types.boolean)


def _unary(emit: Emit, result: Callable[[Lanes], Any] = lambda kind: kind) -> Any:
    return intrinsic(lambda _, lanes: (result(lanes)(lanes), partial(_lowered, emit)))


def _binary(emit: Emit) -> Any:
    return intrinsic(lambda _, a, b: (kind := _shared([a, b])) and (kind(a, b), partial(_lowered, emit)))


def _reduction(emit: Emit) -> Any:
    def by_halves(builder: Any, vector: Any) -> Any:
        while half := vector.type.count // 2:
            vector = emit(
                builder, _picked(builder, vector, range(half)), _picked(builder, vector, range(half, 2 * half))
            )
        return builder.extract_element(vector, _INDEX(0))

    return _unary(by_halves, lambda kind: kind.dtype)


def _exp(builder: Any, x: Any) -> Any:
    """A series on what is left after taking out a power of two."""
    words = ir.VectorType(_INDEX, x.type.count)

    def scaled(a: Any, b: Any, shift: Any) -> Any:
        return _arithmetic("add", builder, _arithmetic("mul", builder, a, b), shift)

    def constant(value: float, kind: Any = x.type) -> Any:
        return kind([value] * kind.count)

    bounded = _extreme(">", builder, x, constant(_LEAST_EXPONENT))
    power = _call("rint", builder, _arithmetic("mul", builder, bounded, constant(1 / math.log(2))))
    rest, series = scaled(power, constant(-math.log(2)), bounded), constant(1 / math.factorial(6))
    for degree in reversed(range(6)):
        series = scaled(series, rest, constant(1 / math.factorial(degree)))
    exponent = builder.shl(builder.fptosi(power, words), constant(23, words))
    result = builder.bitcast(builder.add(builder.bitcast(series, words), exponent), x.type)
    return builder.select(_compare("<", builder, x, constant(_LEAST_EXPONENT)), constant(0), result)


def _flags(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


def _retyped(convert: str, element: Any, dtype: Any) -> Any:
    return _unary(
        lambda builder, lanes: getattr(builder, convert)(lanes, ir.VectorType(element, lanes.type.count)),
        lambda kind: Lanes(dtype, kind.count),
    )


smaller, larger = (_binary(partial(_extreme, sign)) for sign in "<>")
least, greatest = (_reduction(partial(_extreme, sign)) for sign in "<>")
total = _reduction(partial(_arithmetic, "add"))
magnitude, root = (_unary(partial(_call, name)) for name in ("fabs", "sqrt"))
exp = _unary(_exp)
"""Of float32 up to 80. Below -40 it is zero."""
flags = _unary(_flags, lambda _: types.int64)
"""A bit for each of up to 64 lanes in which a comparison held."""
count_true = _unary(lambda builder, mask: builder.ctpop(_flags(builder, mask)), lambda _: types.int64)
bits = _retyped("bitcast", _INDEX, types.int32)
"""The bits of float32, which from zero upward order as the numbers do."""
floats = _retyped("uitofp", ir.FloatType(), types.float32)
"""Unsigned whole numbers as float32."""


@intrinsic
def lowest_flag(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, _, values: builder.cttz(values[0], cgutils.true_bit)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    kind = _shared([a, b])
    return kind and (kind(mask, a, b), partial(_lowered, lambda builder, *parts: builder.select(*parts)))


@intrinsic(prefer_literal=True)
def repeated(_: Any, number: Any, count: Any) -> Any:
    kind = Lanes(number, count.literal_value)
    return kind(number, count), lambda context, builder, _, values: _as_lanes(context, builder, values[0], number, kind)


@intrinsic(prefer_literal=True)
def positions(_: Any, count: Any) -> Any:
    """Each lane's own number, as int32."""
    kind = Lanes(types.int32, count.literal_value)
    return kind(count), lambda context, *_: context.get_value_type(kind)(list(range(kind.count)))


@intrinsic(prefer_literal=True)
def every(_: Any, lanes: Any, step: Any, first: Any) -> Any:
    """As `lanes[first::step]`, with both constant."""
    chosen = range(first.literal_value, lanes.count, step.literal_value)
    signature = Lanes(lanes.dtype, len(chosen))(lanes, step, first)
    return signature, lambda context, builder, _, values: _picked(builder, values[0], chosen)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, place: Any, count: Any) -> Any:
    kind = Lanes(array.dtype, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(address(context, builder, signature.args, values, context.get_value_type(kind)), align=1)

    return kind(array, place, count), emit


@intrinsic
def store(_: Any, array: Any, place: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], address(context, builder, signature.args, values, values[2].type), align=1)

    return (types.void(array, place, lanes), emit) if array.dtype == lanes.dtype else None
