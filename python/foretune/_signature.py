"""Describes the arrays that an export's `run` takes, and how outputs are given and returned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._kernel import linear_operands

Parameter = tuple[str, tuple[int, ...]]
"""The name and the shape of an array that `run` takes."""


@dataclass(frozen=True)
class Signature:
    """`run` takes the operands, and then the outputs."""

    operands: tuple[Parameter, ...]
    """The dense and the `inout` operands, in the order declared."""
    inouts: tuple[int, ...]
    """The positions in `operands` of those that are updated in place."""
    outputs: tuple[Parameter, ...]
    """The outputs in the order declared, each with the name that messages give it: `out`, or `out[0]` and so on."""
    sparse_outputs: tuple[int, ...]
    """The positions in `outputs` of those that are `like` the sparse operand."""
    linear_operands: frozenset[str]
    """The names of the operands that the only output is linear in, which may therefore be complex."""

    @classmethod
    def of(cls, metadata: Mapping[str, Any], source: str) -> "Signature":
        """Reads the signature from an operator's metadata and the source of its export."""
        arrays = metadata["tuning"]["arrays"]
        if "role" not in arrays[-1]:
            # Before format 3 a kernel was one sum of products, and its last array was its output.
            linear = linear_operands(source)
            output = arrays[-1] | {"role": "sparse_output" if metadata["has_sparse_output"] else "output"}
            arrays = [array | {"role": "dense", "is_linear": array["name"] in linear} for array in arrays[:-1]]
            arrays.append(output)
        operands = [array for array in arrays if array["role"] in ("dense", "inout")]
        outputs = arrays[len(operands) :]
        output_names = ["out"] if len(outputs) == 1 else [f"out[{position}]" for position in range(len(outputs))]
        return cls(
            operands=tuple((array["name"], tuple(array["shape"])) for array in operands),
            inouts=_positions_with_role(operands, "inout"),
            outputs=tuple((name, tuple(array["shape"])) for name, array in zip(output_names, outputs, strict=True)),
            sparse_outputs=_positions_with_role(outputs, "sparse_output"),
            linear_operands=frozenset(array["name"] for array in operands if array["is_linear"]),
        )

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """All the arrays, in the order that `run` takes them."""
        return self.operands + self.outputs

    @property
    def written(self) -> tuple[int, ...]:
        """The positions in `parameters` of the arrays that `run` writes."""
        return (*self.inouts, *range(len(self.operands), len(self.parameters)))

    def unpack_out(self, out: Any) -> Sequence[Any]:
        """Returns the array that `out=` gives for each output, or None where it gives none."""
        count = len(self.outputs)
        if out is None or count == 1:
            return (out,) * count
        if count == 0:
            raise TypeError("this operator has no output, and so takes no out=; it updates its operands in place")
        if not isinstance(out, tuple) or len(out) != count:
            raise TypeError(f"out must be a tuple of {count}, with an array or None for each output")
        return out


def pack_results(results: Sequence[Any]) -> Any:
    """Returns what a call returns for these outputs: None, the only one, or a tuple."""
    return results[0] if len(results) == 1 else tuple(results) or None


def _positions_with_role(arrays: Sequence[Mapping[str, Any]], role: str) -> tuple[int, ...]:
    return tuple(position for position, array in enumerate(arrays) if array["role"] == role)
