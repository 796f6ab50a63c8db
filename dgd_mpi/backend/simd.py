"""Explicit SIMD for numba intrinsics: arithmetic on a `Vector` emits LLVM instructions.

A vector spans several registers, so LLVM interleaves independent instructions for them. The loop vectoriser does not,
and its code waits on the latency of each long chain of dependent operations.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from dgd_mpi.utils.arrays import Array

VECTOR_BYTES = 128
_CONTRACT = ("contract",)  # lets LLVM fuse a product and a sum, and nothing else


@dataclass(frozen=True)
class Vector:
    """`VECTOR_BYTES` of floats in the function that `builder` is emitting. A float operand applies to every lane."""

    builder: Any
    value: Any

    @staticmethod
    def _get_type(scalar_type: Any) -> Any:
        return ir.VectorType(scalar_type, VECTOR_BYTES // (4 if scalar_type == ir.FloatType() else 8))

    @classmethod
    def load(cls, builder: Any, pointer: Any) -> "Vector":
        """Read consecutive floats from `pointer`, which need not be aligned."""
        vector_pointer = builder.bitcast(pointer, cls._get_type(pointer.type.pointee).as_pointer())
        return cls(builder, builder.load(vector_pointer, align=1))

    @classmethod
    def broadcast(cls, builder: Any, pointer: Any) -> "Vector":
        """Read the float at `pointer` into every lane."""
        vector_type = cls._get_type(pointer.type.pointee)
        first_lane = builder.insert_element(vector_type(None), builder.load(pointer), ir.IntType(32)(0))
        lane_indices = ir.VectorType(ir.IntType(32), vector_type.count)(None)
        return cls(builder, builder.shuffle_vector(first_lane, first_lane, lane_indices))

    def store(self, pointer: Any) -> None:
        """Write consecutive floats to `pointer`, which need not be aligned."""
        self.builder.store(self.value, self.builder.bitcast(pointer, self.value.type.as_pointer()), align=1)

    @property
    def _float_info(self) -> Any:
        return np.finfo(f"f{VECTOR_BYTES // self.value.type.count}")

    def _convert_operand(self, operand: "Vector | float") -> Any:
        if isinstance(operand, Vector):
            return operand.value
        return self.value.type([float(operand)] * self.value.type.count)

    def __add__(self, other: "Vector | float") -> "Vector":
        return replace(self, value=self.builder.fadd(self.value, self._convert_operand(other), flags=_CONTRACT))

    def __sub__(self, other: "Vector | float") -> "Vector":
        return replace(self, value=self.builder.fsub(self.value, self._convert_operand(other), flags=_CONTRACT))

    def __mul__(self, other: "Vector | float") -> "Vector":
        return replace(self, value=self.builder.fmul(self.value, self._convert_operand(other), flags=_CONTRACT))

    def clip(self, minimum: float, maximum: float) -> "Vector":
        """Limit each lane to the range from `minimum` to `maximum`."""
        builder, value = self.builder, self.value
        for comparison, bound in (">", self._convert_operand(minimum)), ("<", self._convert_operand(maximum)):
            value = builder.select(builder.fcmp_ordered(comparison, value, bound), value, bound)
        return replace(self, value=value)

    def _call_intrinsic(self, name: str) -> "Vector":
        vector_type = self.value.type
        full_name = f"llvm.{name}.v{vector_type.count}f{self._float_info.bits}"
        function_type = ir.FunctionType(vector_type, [vector_type])
        function = cgutils.get_or_insert_function(self.builder.module, function_type, full_name)
        return replace(self, value=self.builder.call(function, [self.value]))

    def sqrt(self) -> "Vector":
        return self._call_intrinsic("sqrt")

    def _approximate(
        self, function: Callable[[Array], Array], domain: tuple[float, float], degrees: tuple[int, int]
    ) -> "Vector":
        """Evaluate the Chebyshev interpolant of `function` on `domain`, with `degrees` for float32 and float64."""
        interpolant = np.polynomial.Chebyshev.interpolate(function, degrees[self._float_info.bits == 64], domain)
        *coefficients, second, leading = np.asarray(interpolant.convert(kind=np.polynomial.Polynomial).coef, float)
        result = self * leading + second
        for coefficient in reversed(coefficients):
            result = result * self + coefficient
        return result

    def exp2(self) -> "Vector":
        """Return 2 to the power of each lane, which must give a normal number."""
        builder, info, vector_type = self.builder, self._float_info, self.value.type
        # This sum is rounded to an integer, and the last bits of its mantissa hold the biased exponent.
        offset = 1.5 * 2.0**info.nmant + info.maxexp - 1
        shifted = self + offset
        integer_type = ir.VectorType(ir.IntType(info.bits), vector_type.count)
        bits = builder.shl(builder.bitcast(shifted.value, integer_type), integer_type([info.nmant] * vector_type.count))
        power_of_two = replace(self, value=builder.bitcast(bits, vector_type))
        return (self - (shifted - offset))._approximate(np.exp2, (-0.5, 0.5), (5, 11)) * power_of_two

    def cos(self) -> "Vector":
        turns = self * (0.5 / np.pi)
        fraction = turns - turns._call_intrinsic("rint")
        return (fraction * fraction)._approximate(lambda square: np.cos(2 * np.pi * square**0.5), (0, 0.25), (6, 10))
