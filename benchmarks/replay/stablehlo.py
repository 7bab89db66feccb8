"""Reads StableHLO as a JAX function, operation for operation, so that `vmap` can batch it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

jax.config.update("jax_enable_x64", True)  # Seeds are 64 bits wide.

_SAME_NAME = (
    "abs ceil clamp erf_inv floor is_finite log rsqrt select shift_left shift_right_logical"
)
_SAME_NAME += " shift_right_arithmetic sign sqrt tanh logistic"
_PLAIN: dict[str, Callable[..., Any]] = {
    **{name: getattr(lax, name) for name in _SAME_NAME.split()},
    **{name: getattr(lax, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
    "add": lax.add,
    "subtract": lax.sub,
    "multiply": lax.mul,
    "divide": lax.div,
    "remainder": lax.rem,
    "power": lax.pow,
    "negate": lax.neg,
    "dot": jnp.matmul,
    "maximum": lax.max,
    "minimum": lax.min,
    "sine": lax.sin,
    "cosine": lax.cos,
    "exponential": lax.exp,
    "exponential_minus_one": lax.expm1,
    "log_plus_one": lax.log1p,
    "set_dimension_size": lambda x, size: x,
    "dynamic_update_slice": lambda x, new, *at: lax.dynamic_update_slice(x, new, at),
}
_REDUCTIONS = {"add": jnp.sum, "maximum": jnp.max, "minimum": jnp.min, "and": jnp.all}


def as_function(text: str) -> Callable[..., list[Any]]:
    module = ir.Module.parse(text, mlir.make_ir_context())
    functions = {op.attributes["sym_name"].value: op.regions[0] for op in module.body.operations}

    def run(region: ir.Region, outer: dict[Any, Any], *arguments: Any) -> list[Any]:
        block = region.blocks[0]
        values = outer | dict(zip(block.arguments, arguments, strict=True))
        *body, last = (op.operation for op in block.operations)
        for op in body:
            inputs = [values[operand] for operand in op.operands]
            if op.name == "func.call":
                results = run(functions[op.attributes["callee"].value], {}, *inputs)
            else:
                results = _apply(
                    op, inputs, [functools.partial(run, r, values) for r in op.regions]
                )
            results = results if isinstance(results, list | tuple) else [results]
            values.update(zip(op.results, results, strict=True))
        return [values[operand] for operand in last.operands]

    def main(*arguments: Any) -> list[Any]:
        with module.context:
            return run(functions["main"], {}, *arguments)

    return main


def _apply(op: ir.Operation, x: list[Any], regions: Sequence[Callable[..., Any]]) -> Any:
    name, given, result = op.name.partition(".")[2], op.attributes, op.results[0].type
    shape, dtype = tuple(result.shape), _dtype(result.element_type)

    def numbers(attribute: str) -> tuple[int, ...]:
        return tuple(given[attribute])

    match name:
        case "constant":
            value = given["value"]
            if value.is_splat:
                return jnp.full(shape, np.array(value.get_splat_value().value).astype(dtype))
            entries = np.array(list(value) if dtype.kind == "b" else value)
            return jnp.asarray(entries, dtype).reshape(shape)
        case "iota":
            return lax.broadcasted_iota(dtype, shape, given["iota_dimension"].value)
        case "convert":
            return lax.convert_element_type(x[0], dtype)
        case "bitcast_convert":
            return lax.bitcast_convert_type(x[0], dtype)
        case "reshape":
            return lax.reshape(x[0], shape)
        case "transpose":
            return lax.transpose(x[0], numbers("permutation"))
        case "reverse":
            return lax.rev(x[0], numbers("dimensions"))
        case "broadcast_in_dim":
            return lax.broadcast_in_dim(x[0], shape, numbers("broadcast_dimensions"))
        case "concatenate":
            return lax.concatenate(x, given["dimension"].value)
        case "slice":
            return lax.slice(x[0], *map(numbers, ("start_indices", "limit_indices", "strides")))
        case "dynamic_slice":
            return lax.dynamic_slice(x[0], x[1:], shape, allow_negative_indices=False)
        case "pad":
            widths = map(numbers, ("edge_padding_low", "edge_padding_high", "interior_padding"))
            return lax.pad(*x, list(zip(*widths, strict=True)))
        case "compare":
            direction = stablehlo.ComparisonDirectionAttr(given["comparison_direction"])
            return getattr(lax, direction.value.lower())(*x)
        case "dot_general":
            d = stablehlo.DotDimensionNumbers(given["dot_dimension_numbers"])
            summed = d.lhs_contracting_dimensions, d.rhs_contracting_dimensions
            return lax.dot_general(
                *x, (summed, (d.lhs_batching_dimensions, d.rhs_batching_dimensions))
            )
        case "gather":
            d = stablehlo.GatherDimensionNumbers(given["dimension_numbers"])
            dims = map(tuple, (d.offset_dims, d.collapsed_slice_dims, d.start_index_map))
            indices, sizes = _index_last(x[1], d.index_vector_dim), numbers("slice_sizes")
            return lax.gather(x[0], indices, lax.GatherDimensionNumbers(*dims), sizes, mode="clip")
        case "reduce":
            axes, n = numbers("dimensions"), len(x) // 2
            if reduction := _REDUCTIONS.get(_combiner(op)):
                return reduction(x[0], axes).astype(dtype)
            return lax.reduce(x[:n], x[n:], lambda a, b: regions[0](*a, *b), axes)
        case "reduce_window" if _combiner(op) == "add":
            window, padding = numbers("window_dimensions"), np.array(given["padding"]).tolist()
            return lax.reduce_window(
                x[0], dtype.type(0), lax.add, window, [1] * len(shape), padding
            )
        case "while":
            return lax.while_loop(lambda v: regions[0](*v)[0], lambda v: regions[1](*v), x)
        case "rng_bit_generator":
            return x[0], _philox(x[0], op.results[1].type.shape)
    return _PLAIN[name](*x)


def _dtype(element: ir.Type) -> np.dtype:
    text = str(element).replace("ui", "u")
    return np.dtype(bool if text == "i1" else f"{text[0]}{int(text[1:]) // 8}")


def _combiner(op: ir.Operation) -> str:
    """The name of the one operation that a reduction applies, if it is only one."""
    *body, _ = op.regions[0].blocks[0].operations
    return body[0].operation.name.partition(".")[2] if len(body) == 1 else ""


def _index_last(indices: Any, axis: int) -> Any:
    return indices[..., None] if axis == indices.ndim else jnp.moveaxis(indices, axis, -1)


def _philox(state: Any, shape: Sequence[int]) -> Any:
    """Philox 4x32-10, laid out as XLA's. JAX's own would ignore all but the first batched key."""
    n = int(np.prod(shape))
    low = state[1] + jnp.arange(-(-n // 4), dtype="u8")
    high = state[2] + (low < state[1])

    def halves(word: Any) -> tuple[Any, Any]:
        return word.astype("u4"), (word >> 32).astype("u4")

    (k0, k1), (a, b), (c, d) = halves(state[0]), halves(low), halves(high)
    for _ in range(10):
        low_a, high_a = halves(a.astype("u8") * 0xD2511F53)
        low_c, high_c = halves(c.astype("u8") * 0xCD9E8D57)
        a, b, c, d = high_c ^ b ^ k0, low_c, high_a ^ d ^ k1, low_a
        k0, k1 = k0 + np.uint32(0x9E3779B9), k1 + np.uint32(0xBB67AE85)
    return jnp.stack([a, b, c, d], axis=1).reshape(-1)[:n].reshape(shape)
