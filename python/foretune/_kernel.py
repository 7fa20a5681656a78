"""What the package needs to know about a kernel: its names, its text, and the operands that it is linear in."""

import json
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._command import StrPath, run

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

NAME = re.compile(r"\b[^\W\d]\w*")
# An export's opening comment begins with the expression, written out as a sum of products.
EXPRESSION = re.compile(r"^/\* (\w+(?:\[.*?\])? = .*)$", re.MULTILINE)
# In an export's comment these stand for the extents of a matrix and of a tensor, and give the number of each mode.
EXTENT_SYMBOLS = {"rows": 0, "cols": 1, "extent0": 0, "extent1": 1, "extent2": 2}


@dataclass(frozen=True)
class Declarations:
    operands: dict[str, dict[str, Any]]
    """The `role` and the `sizes` of each of an expression's operands, by name."""
    sizes: frozenset[str]

    def with_role(self, role: str) -> str | None:
        return next((name for name, operand in self.operands.items() if operand["role"] == role), None)


def is_expression(kernel: StrPath) -> bool:
    return Path(kernel).suffix.lower() not in (".toml", ".json")


def declarations_of(kernel: StrPath) -> Declarations:
    if not is_expression(kernel):
        return Declarations({}, _sizes_of_users_kernel(Path(kernel)))
    operands = {operand["name"]: operand for operand in run("operands", [kernel], {})["operands"]}
    extents = " ".join(size for operand in operands.values() for size in operand["sizes"])
    code = re.sub(r"#.*", "", text_of(kernel) or "")
    return Declarations(operands, frozenset(NAME.findall(extents) + re.findall(r"\bsize\s+(\w+)\s*=", code)))


def _sizes_of_users_kernel(path: Path) -> frozenset[str]:
    """The sizes of a T1 file have fixed names, none of which is an option's."""
    try:
        return frozenset(tomllib.loads(_read(path)).get("sizes", ()) if path.suffix.lower() == ".toml" else ())
    except (OSError, TypeError, tomllib.TOMLDecodeError):
        # The command refuses such a file, and says where the mistake is.
        return frozenset()


def text_of(kernel: StrPath) -> str | None:
    """Returns the text of a `.ft` file, or None for a built-in kernel."""
    return _read(Path(kernel)) if os.fspath(kernel).lower().endswith(".ft") else None


def _read(path: Path) -> str:
    """Like the command, it honours a byte order mark."""
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content), errors="replace")


def text_of_export(source: str) -> str:
    """Rebuilds the `.ft` text from an export's opening comment, which is all that a saved operator of format 1 has."""
    expression, comment = _opening_comment(source)
    fields = dict(re.findall(r"^ \* (\w+): +(.*)$", comment, re.MULTILINE))
    dense = re.findall(r"\w+(?:\[.*?\])?", fields.get("dense", "").removesuffix(", row-major"))
    sparse = re.match(r"(\w+)\[(.*?)\]", fields.get("sparse", ""))
    if sparse and "output" in fields:
        output = f"{fields['output'].partition(',')[0]}[{sparse[2]}] like {sparse[1]}"
    else:
        output = dense.pop()
    lines = [f"sparse {sparse[0]}"] if sparse else []
    lines += [*(f"dense {operand}" for operand in dense), f"output {output}"]

    modes = sparse[2].split(", ") if sparse else []
    needed_sizes = set(NAME.findall(" ".join(re.findall(r"\[.*?\]", " ".join([*lines, expression]))))) - set(modes)
    for name, formula in re.findall(r"(\w+) = ([^,]+)", fields.get("sizes", "")):
        if name in needed_sizes:
            lines.append(f"size {name} = {NAME.sub(lambda symbol: modes[EXTENT_SYMBOLS[symbol[0]]], formula)}")
    return "\n".join([*lines, expression])


def linear_operands(source: str) -> set[str]:
    """Returns the operands that stand exactly once in every term of an export's expression."""
    right_side = _opening_comment(source)[0].partition(" = ")[2]
    terms = re.split(r" [+-] ", re.sub(r"\[.*?\]", "", right_side).removeprefix("- "))
    factors_by_term = [term.split(" * ") for term in terms]
    return {name for name in factors_by_term[0] if all(factors.count(name) == 1 for factors in factors_by_term)}


def _opening_comment(source: str) -> tuple[str, str]:
    """Returns the expression and the rest of the comment."""
    _, expression, rest = EXPRESSION.split(source, maxsplit=1)
    return expression, rest.partition("*/")[0]
