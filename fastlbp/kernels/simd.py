"""Explicit vectors for Numba. These are the instructions that kernels are written in.

A `Vector` has any number of lanes and the usual operators. A scalar operand is cast to the type of the lanes and
repeated. Integers wrap around, and floats are rounded as the expression is written. All of this is plain LLVM vector
code, which LLVM splits into the CPU's registers. So a wide vector is also the way to hold several accumulators.

A number of lanes must be a module constant. An offset counts elements from the start of a C-contiguous array of any
shape, and is checked only under NUMBA_BOUNDSCHECK=1.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

BIT, INT32, INT64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
_FLOAT, _SIGNED, _UNSIGNED = range(3)  # the families of lanes; a mask counts as unsigned


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def primitive(define: Callable[..., Any]) -> Any:
    """Make an intrinsic that sees integer constants as literals."""
    return intrinsic(prefer_literal=True)(define)


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    order = [INT32(lane) for lane in lanes]
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(order)), order))


def join(builder: Any, parts: list[Any]) -> Any:
    """Join vectors of one type end to end."""
    lanes = len(parts) * parts[0].type.count
    while len(parts) > 1:
        parts = parts + parts[-1:] * (len(parts) % 2)
        both = range(2 * parts[0].type.count)
        parts = [shuffle(builder, a, b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return shuffle(builder, parts[0], parts[0], range(lanes))


def call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    """Call the LLVM intrinsic `name`, which is declared on its first use."""
    if name not in builder.module.globals:
        ir.Function(builder.module, ir.FunctionType(result, [operand.type for operand in operands]), name)
    return builder.call(builder.module.globals[name], operands)


def _llvm_name(name: str, vector: Vector) -> str:
    letter = "f" if isinstance(vector.dtype, types.Float) else "i"
    return f"llvm.{name}.v{vector.lanes}{letter}{getattr(vector.dtype, 'bitwidth', 1)}"


def _family(dtype: Any) -> int:
    return _FLOAT if isinstance(dtype, types.Float) else _SIGNED if getattr(dtype, "signed", False) else _UNSIGNED


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    undefined = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(undefined, context.cast(builder, value, kind, vector.dtype), INT32(0))
    return shuffle(builder, first, undefined, [0] * vector.lanes)


def _common(*kinds: Any) -> Vector | None:
    """Give the type of the vectors among some operands, or None unless there is exactly one such type."""
    vectors = {kind for kind in kinds if not isinstance(kind, types.Number)}
    return next(iter(vectors)) if len(vectors) == 1 and isinstance(next(iter(vectors)), Vector) else None


def _first_of(context: Any, builder: Any, kind: Any, array: Any, offset: Any, count: int) -> Any:
    """Give a pointer to the first of `count` elements."""
    view = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        last = builder.add(offset, offset.type(count - 1))
        for end in (offset, last):
            with builder.if_then(builder.icmp_unsigned(">=", end, view.nitems), likely=False):
                context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
    return builder.gep(view.data, [offset])


def address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, lanes: int) -> Any:
    """Give a pointer to `lanes` elements, as one vector."""
    pointer = _first_of(context, builder, kind, array, offset, lanes)
    return builder.bitcast(pointer, ir.VectorType(context.get_data_type(kind.dtype), lanes).as_pointer())


# Memory


def _generate_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer = address(context, builder, signature.args[0], values[0], values[1], signature.return_type.lanes)
    return builder.load(pointer, align=1)


@primitive
def load(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    return Vector(array.dtype, lanes.literal_value)(array, types.intp, lanes), _generate_load


@primitive
def load_like(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Load as many lanes as `vector` has."""
    return Vector(array.dtype, vector.lanes)(array, types.intp, vector), _generate_load


@primitive
def load_line(typing: Any, array: Any, offset: Any) -> Any:
    """Load 64 bytes, whatever the array's type."""
    return Vector(array.dtype, 512 // array.dtype.bitwidth)(array, types.intp), _generate_load


@primitive
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], address(context, builder, array, values[0], values[1], vector.lanes), align=1)

    return (types.none(array, types.intp, vector), generate) if vector.dtype == array.dtype else None


@primitive
def peek(typing: Any, array: Any, offset: Any) -> Any:
    """Read `array.flat[offset]` with no test for a negative index. A record is a view, whose fields can be set."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _first_of(context, builder, array, values[0], values[1], 1)
        return pointer if isinstance(array.dtype, types.Record) else builder.load(pointer)

    return array.dtype(array, types.intp), generate


@primitive
def peek_row(typing: Any, array: Any, row: Any, columns: Any) -> Any:
    """Read a row of a matrix that has a constant number of columns, as a tuple."""
    result = types.UniTuple(array.dtype, columns.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = _first_of(context, builder, array, values[0], builder.mul(values[1], INT64(len(result))), len(result))
        cells = [builder.load(builder.gep(first, [INT64(column)])) for column in range(len(result))]
        return context.make_tuple(builder, result, cells)

    return result(array, types.intp, columns), generate


@primitive
def poke(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Set `array.flat[offset] = value` with no test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = address(context, builder, array, values[0], values[1], 1)
        element = context.cast(builder, values[2], value, array.dtype)
        builder.store(element, builder.bitcast(pointer, element.type.as_pointer()))

    return types.none(array, types.intp, value), generate


@primitive
def gather_offsets(typing: Any, array: Any, starts: Any, offset: Any) -> Any:
    """Read the unsigned integer `array.flat[start + offset]` for each of a tuple of starts."""

    starts = types.UniTuple(types.intp, len(starts))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = [builder.add(builder.extract_value(values[1], k), values[2]) for k in range(starts.count)]
        elements = [builder.load(address(context, builder, array, values[0], place, 1)) for place in places]
        widened = [builder.zext(builder.extract_element(one, INT32(0)), INT64) for one in elements]
        return context.make_tuple(builder, starts, widened)

    return starts(array, starts, types.intp), generate


@primitive
def gather_pairs(typing: Any, array: Any, offset: Any, places: Any, first: Any, count: Any) -> Any:
    """Read `array.flat[offset + place]` and the next element, for `count` of the signed `places` from `first` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = []
        for k in range(count.literal_value):
            place = builder.load(address(context, builder, places, values[2], builder.add(values[3], INT64(k)), 1))
            at = builder.add(values[1], builder.sext(builder.extract_element(place, INT32(0)), INT64))
            pairs.append(builder.load(address(context, builder, array, values[0], at, 2), align=1))
        return join(builder, pairs)

    return Vector(array.dtype, 2 * count.literal_value)(array, types.intp, places, types.intp, count), generate


@primitive
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start reading a cache line. The offset may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        pointer = builder.bitcast(builder.gep(data, [values[1]]), ir.IntType(8).as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(3), INT32(1))

    return types.none(array, types.intp), generate


@primitive
def keep_rolled(typing: Any) -> Any:
    """Stop LLVM from unrolling the enclosing loop, which would spill accumulators that fill the registers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", side_effect=True)
        builder.call(nothing, [], attrs=("convergent",))

    return types.none(), generate


@primitive
def fetch_add(typing: Any, counters: Any, offset: Any, amount: Any) -> Any:
    """Add to an int64 atomically and return what it held."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.bitcast(address(context, builder, counters, values[0], values[1], 1), INT64.as_pointer())
        return builder.atomic_rmw("add", pointer, values[2], "monotonic")

    return types.int64(counters, types.intp, types.int64), generate


# Making and converting vectors


@primitive
def splat(typing: Any, scalar: Any, lanes: Any) -> Any:
    """Repeat a scalar in every lane."""
    vector = Vector(types.unliteral(scalar), lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_vector(context, builder, values[0], scalar, vector)

    return vector(scalar, lanes), generate


@primitive
def zeros_like(typing: Any, vector: Any) -> Any:
    return vector(vector), lambda context, builder, signature, values: ir.Constant(values[0].type, None)


@primitive
def zero_bytes(typing: Any, doublings: Any) -> Any:
    """Give 2 ** len(doublings) zeros. A tuple's length is part of its type, so a caller can choose the width."""
    vector = Vector(types.uint8, 2 ** len(doublings))
    return vector(doublings), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


@primitive
def lane_count(typing: Any, vector: Any) -> Any:
    return types.int64(vector), lambda context, builder, signature, values: INT64(vector.lanes)


@primitive
def convert(typing: Any, vector: Any, dtype: Any) -> Any:
    """Do as `astype`, to a NumPy scalar type or to that of an array or vector. A float must fit the integer type."""
    source, result = vector.dtype, Vector(dtype.dtype, vector.lanes)
    families = _family(source), _family(result.dtype)
    widens = result.dtype.bitwidth > getattr(source, "bitwidth", 1)
    if families == (_FLOAT, _FLOAT):
        name = "fpext" if widens else "fptrunc"
    elif families[0] == _FLOAT:
        name = "fptosi" if families[1] == _SIGNED else "fptoui"
    elif families[1] == _FLOAT:
        name = "sitofp" if families[0] == _SIGNED else "uitofp"
    else:
        name = ("sext" if families[0] == _SIGNED else "zext") if widens else "trunc"

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, name)(values[0], context.get_value_type(result))

    return result(vector, dtype), generate


@primitive
def reinterpret(typing: Any, vector: Any, dtype: Any) -> Any:
    """Do as `view`: give the same bits as lanes of another type."""
    result = Vector(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(vector, dtype), generate


@primitive
def concatenate(typing: Any, first: Any, second: Any) -> Any:
    """Join two vectors of one type end to end."""
    result = Vector(first.dtype, 2 * first.lanes)
    return result(first, first), lambda context, builder, signature, values: join(builder, list(values))


@primitive
def widen(typing: Any, vector: Any, dtype: Any) -> Any:
    """Widen unsigned lanes faster than `convert` does. Each doubling of their size puts the even lanes first."""
    result = Vector(dtype.dtype, vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value, half = values[0], vector.lanes // 2
        while (bits := value.type.element.width) < result.dtype.bitwidth:
            two = builder.bitcast(value, ir.VectorType(ir.IntType(2 * bits), half))
            even = builder.and_(two, ir.Constant(two.type, [2**bits - 1] * half))
            value = join(builder, [even, builder.lshr(two, ir.Constant(two.type, [bits] * half))])
        return builder.trunc(value, context.get_value_type(result))

    return result(vector, dtype), generate


@primitive
def deinterleave(typing: Any, vector: Any) -> Any:
    """Give the even lanes and the odd lanes, as two vectors of half the length."""
    result = types.UniTuple(Vector(vector.dtype, vector.lanes // 2), 2)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [shuffle(builder, values[0], values[0], range(first, vector.lanes, 2)) for first in (0, 1)]
        return context.make_tuple(builder, result, vectors)

    return result(vector), generate


@primitive
def bitmask(typing: Any, mask: Any) -> Any:
    """Give up to 64 lanes of a comparison as the bits of an int64, with the first lane in the lowest bit."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), INT64)

    return types.int64(mask), generate


@primitive
def lowest_bit(typing: Any, bits: Any) -> Any:
    """Give the position of the lowest set bit of an int64, which must not be 0."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.cttz(*values, BIT(1))


@primitive
def count_set(typing: Any, bits: Any) -> Any:
    """Give the number of set bits of an int64."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.ctpop(*values)


# Arithmetic


@primitive
def where(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Do as `np.where`. At least one of the two choices must be a vector."""
    if (vector := _common(chosen, other)) is None:
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        choices = [_as_vector(context, builder, values[i], signature.args[i], vector) for i in (1, 2)]
        return builder.select(values[0], *choices)

    return vector(mask, chosen, other), generate


def _instruction(builder: Any, name: str, vector: Vector, operands: list[Any]) -> Any:
    """`name` is a method of the builder, or an LLVM intrinsic if it starts with a dot."""
    if name.startswith("."):
        flags = [BIT(0)] if name == ".abs" else []
        return call(builder, _llvm_name(name[1:], vector), operands[0].type, *operands, *flags)
    if name in ("<", "<=", ">", ">=", "==", "!="):
        compare = (builder.fcmp_ordered, builder.icmp_signed, builder.icmp_unsigned)[_family(vector.dtype)]
        return compare(name, *operands)
    if name in ("fmin", "fmax"):  # this form is one instruction; llvm.minnum also handles NaN
        return builder.select(builder.fcmp_ordered("<" if name == "fmin" else ">", *operands), *operands)
    if name == "muladd":
        return builder.add(builder.mul(*operands[:2]), operands[2])
    return getattr(builder, name)(*operands)


def _lanewise(function: Any, arity: int, names: str, gives_mask: bool = False) -> Any:
    """Define `function` on vectors. `names` are its instructions for float, signed and unsigned lanes."""

    def result_type(*kinds: Any) -> Vector | None:
        vector = _common(*kinds)
        return Vector(types.boolean, vector.lanes) if vector and gives_mask else vector

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = next(kind for kind in signature.args if isinstance(kind, Vector))
        pairs = zip(values, signature.args, strict=True)
        operands = [_as_vector(context, builder, value, kind, vector) for value, kind in pairs]
        return _instruction(builder, names.split()[_family(vector.dtype)], vector, operands)

    # Numba reads the number of operands from the signature, and would pass `*kinds` on as one tuple.
    typers = lambda a: result_type(a), lambda a, b: result_type(a, b), lambda a, b, c: result_type(a, b, c)
    type_callable(function)(lambda context: typers[arity - 1])
    for first_vector in range(arity):
        rest = [types.Any] * (arity - first_vector - 1)
        lower_builtin(function, *[types.Number] * first_vector, Vector, *rest)(generate)
    return function


for _name, _instructions in {
    "add": "fadd add add",
    "sub": "fsub sub sub",
    "mul": "fmul mul mul",
    "truediv": "fdiv - -",
    "and": "- and_ and_",
    "or": "- or_ or_",
    "xor": "- xor xor",
    "lshift": "- shl shl",
    "rshift": "- ashr lshr",
}.items():
    _lanewise(getattr(operator, f"__{_name}__"), 2, _instructions)
    _lanewise(getattr(operator, f"__i{_name}__"), 2, _instructions)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _lanewise(getattr(operator, _name), 2, f"{_symbol} " * 3, gives_mask=True)
_lanewise(operator.neg, 1, "fneg neg neg")
_lanewise(abs, 1, ".fabs .abs -")


def _named(name: str, arity: int, instructions: str) -> Any:
    def compiled_only(*operands: Any) -> Any:
        raise TypeError(f"{name} works in compiled code only")

    return _lanewise(compiled_only, arity, instructions)


minimum = _named("minimum", 2, "fmin .smin .umin")
maximum = _named("maximum", 2, "fmax .smax .umax")
saturating_add = _named("saturating_add", 2, "- .sadd.sat .uadd.sat")
fma = _named("fma", 3, ".fmuladd muladd muladd")  # a * b + c, in one instruction where the CPU has it
sqrt = _named("sqrt", 1, ".sqrt - -")
rint = _named("rint", 1, ".rint - -")
count_ones = _named("count_ones", 1, "- .ctpop .ctpop")


def _across(instructions: str) -> Any:
    """Make a reduction across the lanes. A tuple of vectors is reduced to a vector, with a lane for each.

    It works by halves, so that the order of its operations is the same on every CPU.
    """

    def define(typing: Any, vectors: Any) -> Any:
        several = isinstance(vectors, types.UniTuple)
        vector, count = (vectors.dtype, vectors.count) if several else (vectors, 1)
        name = instructions.split()[_family(vector.dtype)]

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = values[0]
            if several:
                value = join(builder, [builder.extract_value(value, part) for part in range(count)])
            while (half := value.type.count // count // 2) > 0:
                lower = [2 * half * part + lane for part in range(count) for lane in range(half)]
                halves = [shuffle(builder, value, value, [lane + at for lane in lower]) for at in (0, half)]
                value = _instruction(builder, name, Vector(vector.dtype, len(lower)), halves)
            return value if several else builder.extract_element(value, INT32(0))

        return (Vector(vector.dtype, count) if several else vector.dtype)(vectors), generate

    return primitive(define)


lane_sum = _across("fadd add add")
lane_max = _across("fmax .smax .umax")
