"""The compiled loop that multiplies the factors of a tile, and applies the profile while the sums are in registers."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dgd_mpi.backend.compilation import compile_with_numba
from dgd_mpi.backend.kernel_profiles import MAX_DECAY_EXPONENT
from dgd_mpi.backend.simd import VECTOR_BYTES, Vector
from dgd_mpi.utils.arrays import Array

_LOG2_E = math.log2(math.e)
_PANELS_PER_GROUP = 8  # consecutive panels that a pair of rows passes, so that it writes a long run of memory


def _compute_distance(argument: Vector) -> Vector:
    return (argument * -1).clip(0, MAX_DECAY_EXPONENT**2).sqrt()


def _compute_matern(argument: Vector) -> Vector:
    distance = _compute_distance(argument)
    decay = (distance * -_LOG2_E).exp2()
    return distance * decay + decay


_PROFILES: dict[str, Callable[[Vector], Vector]] = {
    "gaussian": lambda argument: (argument.clip(-MAX_DECAY_EXPONENT, 0) * _LOG2_E).exp2(),
    "laplace": lambda argument: (_compute_distance(argument) * -_LOG2_E).exp2(),
    "matern": _compute_matern,
    "polynomial": lambda argument: argument * argument * argument,
    "cosine": Vector.cos,
}


@intrinsic(prefer_literal=True)
def _fill_vector_pair(_: Any, *argument_types: Any) -> Any:
    """Emit (profile, left_factor, panels, tile, first_row, second_row, panel_index): one panel of two rows."""
    profile_type, *array_types = argument_types[:4]

    def emit(context: Any, builder: Any, signature: Any, packed_arguments: Any) -> None:
        arguments = cgutils.unpack_tuple(builder, packed_arguments[0])
        left, panels, tile = (
            context.make_array(array_type)(context, builder, array)
            for array_type, array in zip(array_types, arguments[1:4], strict=True)
        )
        *rows, panel_index = arguments[4:]
        zero, inner_size = panel_index.type(0), builder.extract_value(left.shape, 1)
        lane_count = panel_index.type(VECTOR_BYTES * 8 // array_types[0].dtype.bitwidth)
        panel = cgutils.get_item_pointer(context, builder, array_types[1], panels, [panel_index, zero, zero])
        vector_type = Vector.load(builder, panel).value.type
        sums = [cgutils.alloca_once_value(builder, vector_type(None)) for _ in rows]
        with cgutils.for_range(builder, inner_size) as loop:
            right_values = Vector.load(builder, builder.gep(panel, [builder.mul(loop.index, lane_count)]))
            for row, row_sum in zip(rows, sums, strict=True):
                pointer = cgutils.get_item_pointer(context, builder, array_types[0], left, [row, loop.index])
                product = Vector.broadcast(builder, pointer) * right_values
                builder.store((product + Vector(builder, builder.load(row_sum))).value, row_sum)
        column = builder.mul(panel_index, lane_count)
        for row, row_sum in zip(rows, sums, strict=True):
            values = _PROFILES[profile_type.literal_value](Vector(builder, builder.load(row_sum)))
            values.store(cgutils.get_item_pointer(context, builder, array_types[2], tile, [row, column]))

    return types.void(types.StarArgTuple.from_types(argument_types)), emit


def pack_panels(right_factor: Array) -> Array:
    """Split `right_factor` into panels of one vector's width, with shape `(panel_count, inner_size, lane_count)`.

    The last panel is padded with zeros.
    """
    lane_count = VECTOR_BYTES // right_factor.itemsize
    padded = np.pad(right_factor, [(0, 0), (0, -right_factor.shape[1] % lane_count)])
    return np.ascontiguousarray(
        padded.reshape(len(padded), padded.shape[1] // lane_count, lane_count).transpose(1, 0, 2)
    )


@cache
def compile_tile_filler(profile: str, precision: str) -> Callable[[Array, Array, Array], None]:
    """Return the function of (left_factor, panels, tile) that sets `tile` to `profile` of the factors' product.

    The arrays are in C order and have the dtype `precision`. `panels` is a result of `pack_panels`, and `tile` has the
    rows of `left_factor` and at least the columns of the panels.
    """

    @compile_with_numba(f"void({precision}[:, ::1], {precision}[:, :, ::1], {precision}[:, ::1])")
    def fill_tile(left_factor: Array, panels: Array, tile: Array) -> None:
        row_count = len(left_factor)
        for first_panel in range(0, len(panels), _PANELS_PER_GROUP):
            for row in range(0, row_count, 2):
                for panel_index in range(first_panel, min(first_panel + _PANELS_PER_GROUP, len(panels))):
                    _fill_vector_pair(profile, left_factor, panels, tile, row, min(row + 1, row_count - 1), panel_index)

    return fill_tile
