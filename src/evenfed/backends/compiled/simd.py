"""Sixteen float32 lanes as one Numba value.

These are LLVM's portable vectors: one AVX-512 register, two of AVX2 or four of NEON. Writing them out makes
the inner loops vector instructions on every processor, whatever the model's shape.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_lanes = _LanesType()


def _address(context: Any, builder: Any, matrix_type: Any, matrix: Any, row: Any, column: Any) -> Any:
    array = context.make_array(matrix_type)(context, builder, matrix)
    return cgutils.get_item_pointer(context, builder, matrix_type, array, [row, column])


def _read(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=4)


def _write(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, _FLOATS.as_pointer()), align=4)


def _spread(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, _INT(0)), empty, _INTS([0] * LANES))


def _fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
    return builder.call(function, [a, b, c])


def _prefetch(builder: Any, address: Any) -> None:
    """Ask for the address's cache line. One outside any array is harmless."""
    pointer = builder.bitcast(address, cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [pointer, _INT(0), _INT(3), _INT(1)])  # to read, into the first cache, as data


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _operation(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function from LLVM values to an LLVM value into one that kernels can call."""

    def define(emit: Callable[..., Any]) -> Any:
        def typed() -> Any:
            return result(*arguments), lambda context, builder, signature, values: emit(builder, *values)

        unary, binary = lambda typing, a: typed(), lambda typing, a, b: typed()
        return intrinsic(unary if len(arguments) == 1 else binary)

    return define


@intrinsic
def load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column : column + LANES]"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _read(builder, _address(context, builder, matrix, *values))

    return _lanes(matrix, types.intp, types.intp), emit


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """matrix[row, column : column + LANES] = value"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _write(builder, _address(context, builder, matrix, *values[:3]), values[3])

    return types.void(matrix, types.intp, types.intp, _lanes), emit


@_operation(_lanes, types.float32)
def spread(builder: Any, scalar: Any) -> Any:
    return _spread(builder, scalar)


@_operation(_lanes, types.int32)
def one_hot(builder: Any, lane: Any) -> Any:
    """1 in that lane and 0 in the others; all 0 if there is no such lane."""
    is_that = builder.icmp_signed("==", _spread(builder, lane), _INTS(list(range(LANES))))
    return builder.uitofp(is_that, _FLOATS)


@_operation(_lanes, _lanes, _lanes)
def add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b)


@_operation(_lanes, _lanes, _lanes)
def subtract(builder: Any, a: Any, b: Any) -> Any:
    return builder.fsub(a, b)


@_operation(_lanes, _lanes, types.float32)
def times(builder: Any, a: Any, scalar: Any) -> Any:
    return builder.fmul(a, _spread(builder, scalar))


@_operation(_lanes, _lanes, _lanes)
def larger(builder: Any, a: Any, b: Any) -> Any:
    return _larger(builder, a, b)


@_operation(types.boolean, _lanes, types.float32)
def exceeds(builder: Any, value: Any, bound: Any) -> Any:
    """Whether any lane is above `bound`."""
    above = builder.bitcast(builder.fcmp_ordered(">", value, _spread(builder, bound)), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", above, above.type(0))


def _fold(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    half = LANES // 2
    while half:
        value = combine(value, builder.shuffle_vector(value, value, _INTS([i ^ half for i in range(LANES)])))
        half //= 2
    return builder.extract_element(value, _INT(0))


@_operation(types.float32, _lanes)
def total(builder: Any, value: Any) -> Any:
    return _fold(builder, value, builder.fadd)


@_operation(types.float32, _lanes)
def largest(builder: Any, value: Any) -> Any:
    return _fold(builder, value, lambda a, b: _larger(builder, a, b))


@_operation(_lanes, _lanes)
def exp(builder: Any, x: Any) -> Any:
    """e^x for x < 88, as 2^n · e^r with |r| ≤ ln 2 / 2. Tiny results are 0, since denormals are slow."""

    def constant(value: float) -> Any:
        return _FLOATS([_FLOAT(value)] * LANES)

    rounder = constant(1.5 * 2**23)  # adding it leaves the nearest integer in the low bits
    shifted = _fused(builder, x, constant(1.4426950408889634), rounder)
    n = builder.fsub(shifted, rounder)
    r = _fused(builder, n, constant(-0.693359375), x)  # ln 2 in two parts, the first exact
    r = _fused(builder, n, constant(2.12194440e-4), r)
    square, series = builder.fmul(r, r), constant(1 / 720)
    for odd, even in ((120, 24), (6, 2), (1, 1)):  # two terms of Taylor's series a step: half the wait
        series = _fused(builder, series, square, _fused(builder, r, constant(1 / odd), constant(1 / even)))
    exponent = builder.shl(builder.bitcast(shifted, _INTS), _INTS([23] * LANES))
    power = builder.bitcast(builder.add(exponent, _INTS([127 << 23] * LANES)), _FLOATS)
    tiny = builder.fcmp_ordered("<", x, constant(-45.0))
    return builder.fmul(*(builder.select(tiny, constant(0.0), factor) for factor in (series, power)))


@intrinsic
def store_doubles(typing: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """`store`, into a float64 matrix."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        doubles = ir.VectorType(ir.DoubleType(), LANES)
        address = builder.bitcast(_address(context, builder, matrix, *values[:3]), doubles.as_pointer())
        builder.store(builder.fpext(values[3], doubles), address, align=8)

    return types.void(matrix, types.intp, types.intp, _lanes), emit


@intrinsic
def call_back(typing: Any, address: Any, picks: Any, scores: Any, target: Any) -> Any:
    """Call the C function `double f(int64 *picks, int64 count, void *scores, void *target)` at an address."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip((picks, scores, target), values[1:], strict=True)
        first, *others = (context.make_array(kind)(context, builder, value) for kind, value in pairs)
        given = [first.data, first.nitems, *(one.data for one in others)]
        kind = ir.FunctionType(ir.DoubleType(), [one.type for one in given])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    return types.float64(types.intp, picks, scores, target), emit


def tile_product(height: int, transposed: bool) -> Any:
    """A matrix product on `height` rows by LANES columns, summed in registers.

    The function returned is `f(out, a, picks, first, b, column, depth)`. For `height` rows from `first`, and
    LANES columns from `column`, it does `out += a[picks] @ b[1:]`, or `out[1:] += a[picks].T @ b` if
    transposed: the first row of a model holds its intercepts. `depth` is the length of the sum.
    """
    shift = int(transposed)

    @intrinsic
    def product(
        typing: Any, out: Any, a: Any, picks: Any, first: Any, b: Any, column: Any, depth: Any
    ) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            out_, a_, picks_, first, b_, column, depth = values
            number = depth.type
            picked = context.make_array(picks)(context, builder, picks_).data

            def step(address: Any, entries: Any) -> Any:
                return builder.gep(address, [entries], inbounds=True)

            def row_of_a(place: Any, column: Any) -> Any:
                return _address(context, builder, a, a_, builder.load(step(picked, place)), column)

            places = [builder.add(first, number(i)) for i in range(height)]
            starts = [] if transposed else [row_of_a(place, number(0)) for place in places]
            sums = [cgutils.alloca_once_value(builder, _FLOATS([0.0] * LANES)) for _ in places]
            with cgutils.for_range(builder, depth) as loop:
                b_row = builder.add(loop.index, number(1 - shift))
                lanes = _read(builder, _address(context, builder, b, b_, b_row, column))
                row = row_of_a(loop.index, first) if transposed else None
                if not transposed and height > 1:
                    # A pass in order reads these rows soon. The processor cannot foresee so many streams.
                    ahead = builder.mul(builder.add(loop.index, depth), number(height))
                    _prefetch(builder, builder.gep(starts[-1], [ahead]))
                for i, running in enumerate(sums):
                    address = step(row, number(i)) if transposed else step(starts[i], loop.index)
                    factor = _spread(builder, builder.load(address))
                    builder.store(_fused(builder, factor, lanes, builder.load(running)), running)
            for place, running in zip(places, sums, strict=True):
                address = _address(context, builder, out, out_, builder.add(place, number(shift)), column)
                _write(builder, address, builder.fadd(_read(builder, address), builder.load(running)))

        index = types.intp
        return types.void(out, a, picks, index, b, index, index), emit

    return product
