"""A vector of float32 for Numba, which LLVM maps to the registers of whatever CPU it is on.

Offsets count float32 values from the start of a contiguous array, and are checked only under
NUMBA_BOUNDSCHECK=1.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from starcast.compiling import compiled
from starcast.kernels.interface import LANES

# Not "nnan" or "ninf": a diverging run must still index its tables safely.
FAST = {"contract", "reassoc", "nsz", "arcp"}
kernel = compiled(fastmath=FAST)
inlined = njit(inline="always", fastmath=FAST, error_model="numpy")

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
KEY_LANES = 8
_INT = ir.IntType(32)


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, _FLOATS)


vector = Vector()


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    own = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for edge in (offset, builder.add(offset, offset.type(LANES - 1))):
            cgutils.do_boundscheck(context, builder, edge, own.nitems)
    return builder.bitcast(builder.gep(own.data, [offset]), _FLOATS.as_pointer())


def _shuffle(builder: Any, a: Any, b: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT, len(picks)), picks))


def _clipped(builder: Any, compare: Any, value: Any, low: Any, high: Any) -> Any:
    raised = builder.select(compare("<", value, low), low, value)
    return builder.select(compare(">", raised, high), high, raised)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=4, typ=_FLOATS)

    return vector(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=4)

    return types.void(array, types.intp, vector), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, array, *args), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, types.intp), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """The same value in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_FLOATS(ir.Undefined), args[0], _INT(0))
        return _shuffle(builder, first, first, [0] * LANES)

    return vector(types.float32), emit


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _FLOATS])
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [ir.FloatType()(-0.0), args[0]], fastmath=("reassoc",))

    return types.float32(vector), emit


@intrinsic
def clamp(_: Any, value: Any, low: Any, high: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _clipped(builder, builder.fcmp_ordered, *args)

    return vector(vector, vector, vector), emit


@intrinsic
def gather_columns(
    _: Any,
    table: Any,
    starts: Any,
    at: Any,
    column: Any,
    scale: Any,
    out: Any,
    to: Any,
    stride: Any,
) -> Any:
    """out[to + k * stride + j] = table[starts[at + j] + column + k] * scale[j], for all j and k."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, offsets, first, shift, factor, target, place, pitch = args
        offsets = context.make_array(starts)(context, builder, offsets).data
        rows = []
        for j in range(LANES):
            start = builder.load(builder.gep(offsets, [builder.add(first, first.type(j))]))
            address = _address(context, builder, table, source, builder.add(start, shift))
            rows.append(builder.load(address, align=4, typ=_FLOATS))
        # Four perfect shuffles of the two halves transpose a 16 by 16 tile.
        half = LANES // 2
        zips = [[h + j // 2 + j % 2 * LANES for j in range(LANES)] for h in (0, half)]
        for _ in range(LANES.bit_length() - 1):
            rows = [
                _shuffle(builder, rows[j], rows[j + half], z) for j in range(half) for z in zips
            ]
        for k, row in enumerate(rows):
            offset = builder.add(place, builder.mul(pitch, pitch.type(k)))
            address = _address(context, builder, out, target, offset)
            builder.store(builder.fmul(row, factor), address, align=4)

    index = types.intp
    return types.void(table, starts, index, index, vector, out, index, index), emit


@intrinsic
def admit(_: Any, keys: Any, offset: Any, key: Any) -> Any:
    """keys[n] = clip(key, keys[n], keys[n + 1]) for `KEY_LANES` int64 from the offset.

    Done all along a rising list, that puts the key in its place and drops the least.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, own = ir.VectorType(args[2].type, KEY_LANES), context.make_array(keys)
        first = builder.gep(own(context, builder, args[0]).data, [args[1]])
        places = [
            builder.bitcast(builder.gep(first, [_INT(n)]), kind.as_pointer())
            for n in (0, KEY_LANES)
        ]
        # Two whole vectors and a shuffle: a load across two recent stores would wait for them.
        low, after = (builder.load(place, align=8, typ=kind) for place in places)
        high = _shuffle(builder, low, after, [*range(1, KEY_LANES + 1)])
        found = builder.insert_element(kind(ir.Undefined), args[2], _INT(0))
        found = _shuffle(builder, found, found, [0] * KEY_LANES)
        builder.store(_clipped(builder, builder.icmp_signed, found, low, high), places[0], align=8)

    return types.void(keys, types.intp, types.int64), emit


def _define(symbol: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=("contract",))

        return vector(vector, vector), emit

    @overload(symbol, strict=False)
    def _(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if a == vector and b == vector else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
