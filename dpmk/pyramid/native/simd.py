"""Vectors that live in registers, for compiled code.

Numba's loops keep their running sums in memory. These are LLVM's portable vector types, which it
lowers to whatever the CPU has. Operators work lane by lane, and take a scalar on the right.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

from dpmk.pyramid.native.numba_internals import cgutils, cpu_features

REGISTER_BYTES = 64 if "+avx512f" in cpu_features() else 32 if "+avx2" in cpu_features() else 16
_CONVERTS_HALVES = "+f16c" in cpu_features()
intrinsic: Any = extending.intrinsic  # its stubs do not drop the typing context argument


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    (array, index), (array_type, index_type) = args[:2], signature.args[:2]
    array = context.make_array(array_type)(context, builder, array)
    is_tuple = isinstance(index_type, types.BaseTuple)
    parts = zip(cgutils.unpack_tuple(builder, index), index_type, strict=True) if is_tuple else ()
    indices = [context.cast(builder, *part, types.intp) for part in parts or [(index, index_type)]]
    element = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(element, context.get_value_type(pointee).as_pointer())


def as_vector(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, given, vector.dtype)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), vector.lanes)(None))


def call(builder: Any, name: str, returns: Any, operands: list[Any], **options: Any) -> Any:
    kind = ir.FunctionType(returns, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, operands, **options)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The `lanes` values from `array[index]` on. The index is not checked."""
    vector = Vector(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address(context, builder, signature, args, vector), align=1)

    return vector(array, index, lanes), generate


@intrinsic(prefer_literal=True)
def load_real(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """As `load`, in float64. Numba has no float16, so uint16 stands for finite halves' bits."""
    stored, result = (Vector(dtype, lanes.literal_value) for dtype in (array.dtype, types.float64))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(address(context, builder, signature, args, stored), align=1)
        reals = context.get_value_type(result)
        if array.dtype != types.uint16:
            return (builder.uitofp if array.dtype == types.uint8 else builder.fpext)(values, reals)
        if _CONVERTS_HALVES:
            halves = builder.bitcast(values, ir.VectorType(ir.HalfType(), result.lanes))
            return builder.fpext(halves, reals)
        # Move the sign, exponent and fraction into place, and then correct the exponent's bias.
        words = ir.VectorType(ir.IntType(64), result.lanes)
        bits = builder.and_(
            builder.shl(builder.sext(values, words), words(42)), words(-(2**63) + 2**57 - 1)
        )
        return builder.fmul(builder.bitcast(bits, reals), reals(2.0**1008))

    return result(array, index, lanes), generate


@intrinsic
def interleave(_: Any, first: Any, second: Any) -> Any:
    """Lanes taken from the two vectors in turn: the first half of them, and the second."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        order = [lane + other for lane in range(first.lanes) for other in (0, first.lanes)]
        mask = ir.VectorType(ir.IntType(32), first.lanes)
        halves = order[: first.lanes], order[first.lanes :]
        mixed = [builder.shuffle_vector(*args, mask(half)) for half in halves]
        return context.make_tuple(builder, signature.return_type, mixed)

    return types.UniTuple(first, 2)(first, second), generate


@intrinsic
def scalar(_: Any, array: Any, index: Any) -> Any:
    """`array[index]`, without Python's allowance for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address(context, builder, signature, args, array.dtype))

    return array.dtype(array, index), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching `array[index]` into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = address(context, builder, signature, args, types.uint8)
        call(builder, "prefetch.p0", ir.VoidType(), [place, *map(ir.IntType(32), (0, 3, 1))])

    return types.none(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], address(context, builder, signature, args, vector), align=1)

    return (types.none(array, index, vector), generate) if array.dtype == vector.dtype else None


@intrinsic(prefer_literal=True)
def zeros(_: Any, dtype: Any, lanes: Any) -> Any:
    vector = Vector(dtype.instance_type, lanes.literal_value)
    return vector(dtype, lanes), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def lanes_of(_: Any, vector: Any) -> Any:
    """As a constant, which `load` takes."""
    count = types.IntegerLiteral(vector.lanes)
    return count(vector), lambda context, *_: context.get_constant(types.intp, vector.lanes)


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    source, result = vector.dtype, Vector(dtype.instance_type, vector.lanes)
    widens = result.dtype.bitwidth > source.bitwidth
    match isinstance(source, types.Float), isinstance(result.dtype, types.Float):
        case True, True:
            instruction = "fpext" if widens else "fptrunc"
        case True, False:
            instruction = "fptosi"
        case False, True:
            instruction = "sitofp" if source.signed else "uitofp"
        case _:
            instruction = ("sext" if source.signed else "zext") if widens else "trunc"

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(args[0], context.get_value_type(result))

    return result(vector, dtype), generate


@intrinsic
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as a vector of another type."""
    n_bits = vector.lanes * vector.dtype.bitwidth
    result = Vector(dtype.instance_type, n_bits // dtype.instance_type.bitwidth)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(vector, dtype), generate


def _define_operator(symbol: Any, integer: str, real: str) -> None:
    @type_callable(symbol)
    def _type(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, Vector) else None

    @lower_builtin(symbol, Vector, types.Any)
    def _lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, given = signature.args
        instruction = real if isinstance(vector.dtype, types.Float) else integer
        right = as_vector(context, builder, args[1], given, vector)
        return getattr(builder, instruction)(args[0], right)


for _operator in (
    (operator.add, "add", "fadd"),
    (operator.sub, "sub", "fsub"),
    (operator.mul, "mul", "fmul"),
    (operator.truediv, "", "fdiv"),
    (operator.lshift, "shl", ""),
    (operator.rshift, "ashr", ""),
    (operator.and_, "and_", ""),
    (operator.or_, "or_", ""),
    (operator.xor, "xor", ""),
):
    _define_operator(*_operator)


def _llvm_function(name: str) -> Any:
    """One of LLVM's own functions, on a vector and any further operands."""

    @intrinsic
    def function(_: Any, vector: Any, *others: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            given = zip(cgutils.unpack_tuple(builder, args[1]), others, strict=True)
            rest = [as_vector(context, builder, *other, vector) for other in given]
            suffix = f"v{vector.lanes}{args[0].type.element.intrinsic_name}"
            return call(builder, f"{name}.{suffix}", args[0].type, [args[0], *rest])

        return vector(vector, types.StarArgTuple.from_types(others)), generate

    return function


floor = _llvm_function("floor")
rint = _llvm_function("rint")
absolute = _llvm_function("fabs")
unsigned_min = _llvm_function("umin")
unsigned_max = _llvm_function("umax")
signed_max = _llvm_function("smax")
multiply_add = _llvm_function("fmuladd")  # fused on some CPUs only: never for an exact value


@intrinsic
def where_below(_: Any, vector: Any, bound: Any, chosen: Any, other: Any) -> Any:
    """`chosen` in the lanes of real numbers that are below the bound, and else `other`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = zip(args, signature.args, strict=True)
        left, right, *choices = (as_vector(context, builder, *one, vector) for one in given)
        return builder.select(builder.fcmp_ordered("<", left, right), *choices)

    return vector(vector, bound, chosen, other), generate


def _extreme(comparison: str) -> Any:
    """Where the vector holds NaN, the other operand wins, as in one instruction of x86."""

    @intrinsic
    def function(_: Any, vector: Any, other: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            right = as_vector(context, builder, args[1], other, vector)
            return builder.select(builder.fcmp_ordered(comparison, args[0], right), args[0], right)

        return vector(vector, other), generate

    return function


smaller, larger = _extreme("<"), _extreme(">")


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of a vector's lanes, in whatever order is fastest."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(vector.dtype, types.Integer):
            whole = args[0].type.element
            return call(builder, f"vector.reduce.add.v{vector.lanes}{whole}", whole, [args[0]])
        real = args[0].type.element
        name = f"vector.reduce.fadd.v{vector.lanes}{real.intrinsic_name}"
        return call(builder, name, real, [real(-0.0), args[0]], fastmath=("reassoc",))

    return vector.dtype(vector), generate


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """Of a vector's lanes of real numbers, none of which may be NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        real = args[0].type.element
        name = f"vector.reduce.fmax.v{vector.lanes}{real.intrinsic_name}"
        return call(builder, name, real, [args[0]], fastmath=("nnan",))

    return vector.dtype(vector), generate


@intrinsic
def not_below(_: Any, vector: Any, bound: Any) -> Any:
    """An integer with a bit for each lane that is not below the bound. NaN is not below."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limit = as_vector(context, builder, args[1], bound, vector)
        flags = builder.fcmp_unordered(">=", args[0], limit)
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.int64(vector, bound), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of an integer's lowest set bit."""
    return bits(bits), lambda _, builder, __, args: builder.cttz(args[0], cgutils.false_bit)


@intrinsic
def leading_below(_: Any, vector: Any, bound: Any) -> Any:
    """How many lanes of integers, from the first on, are below the bound."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limit = as_vector(context, builder, args[1], bound, vector)
        flags = builder.bitcast(builder.icmp_signed(">=", args[0], limit), ir.IntType(vector.lanes))
        return builder.zext(builder.cttz(flags, cgutils.false_bit), ir.IntType(64))

    return types.int64(vector, bound), generate


@intrinsic
def add_where(_: Any, vector: Any, bits: Any, amount: Any) -> Any:
    """Add `amount` where `bits` is not 0: a vector, or an integer with a bit for each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(bits, Vector):
            flags = builder.icmp_signed("!=", args[1], args[1].type(None))
        else:
            flags = builder.bitcast(args[1], ir.VectorType(ir.IntType(1), vector.lanes))
        raised = builder.add(args[0], as_vector(context, builder, args[2], amount, vector))
        return builder.select(flags, raised, args[0])

    return vector(vector, bits, amount), generate
