"""The Numba type and the LLVM instructions behind `vectors.py`. Only a cache miss imports this module."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, typing
from numba.core.datamodel import models, register_default

from fermiac.runtime.aot import callable_type, types
from fermiac.runtime.vectors import WIDTH

_LANES, _INDEX = ir.VectorType(ir.DoubleType(), WIDTH), ir.IntType(32)
_ZERO = ir.Constant(_LANES, [0.0] * WIDTH)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_VECTOR = _VectorType("vector")
register_default(_VectorType)(lambda manager, of: models.PrimitiveModel(manager, of, _LANES))  # type: ignore[no-untyped-call, unused-ignore]


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INDEX, WIDTH), lanes))


def _address(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    length = cgutils.unpack_tuple(builder, matrix.shape)[1]  # type: ignore[no-untyped-call, unused-ignore]
    first = builder.gep(matrix.data, [builder.add(builder.mul(row, length), column)])
    return builder.bitcast(first, _LANES.as_pointer())


def _load(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    return builder.load(_address(builder, matrix, row, column), align=8)


def _store(builder: Any, matrix: Any, row: Any, column: Any, vector: Any) -> None:
    builder.store(vector, _address(builder, matrix, row, column), align=8)


def _fma(builder: Any, *args: Any) -> Any:
    a, b, c = (
        x
        if x.type == _LANES
        else _shuffle(builder, builder.insert_element(_ZERO, x, _INDEX(0)), _ZERO, [0] * WIDTH)
        for x in args
    )
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def _total(builder: Any, vector: Any) -> Any:
    for gap in 4, 2, 1:
        vector = builder.fadd(vector, _shuffle(builder, vector, vector, [i ^ gap for i in range(WIDTH)]))
    return builder.extract_element(vector, _INDEX(0))


def _transpose_block(builder: Any, source: Any, target: Any, row: Any, column: Any) -> None:
    """Each round swaps one bit of the row's number with that of the column's."""
    rows = [_load(builder, source, builder.add(row, row.type(i)), column) for i in range(WIDTH)]
    for bit in 1, 2, 4:
        rows = [
            _shuffle(
                builder,
                rows[i & ~bit],
                rows[i | bit],
                [(j & ~bit | i & bit) + WIDTH * bool(j & bit) for j in range(WIDTH)],
            )
            for i in range(WIDTH)
        ]
    for i, vector in enumerate(rows):
        _store(builder, target, builder.add(column, column.type(i)), row, vector)


_INTRINSICS: dict[str, tuple[Any, Any]] = {
    "load": (_VECTOR, _load),
    "store": (types.none, _store),
    "fma": (_VECTOR, _fma),
    "zero": (_VECTOR, lambda builder: _ZERO),
    "total": (types.float64, _total),
    "transpose_block": (types.none, _transpose_block),
}


def intrinsic_type(name: str) -> Any:
    """The type by which jitted code calls one of the functions of `vectors.py`."""
    result, write = _INTRINSICS[name]

    def resolve(*args: Any) -> Any:
        return typing.signature(result, *(types.int64 if isinstance(x, types.Integer) else x for x in args))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = (
            context.make_array(of)(context, builder, x) if isinstance(of, types.Array) else x
            for of, x in zip(signature.args, args, strict=True)
        )
        value = write(builder, *values)
        return context.get_dummy_value() if value is None else value

    return callable_type(write, resolve, emit)
