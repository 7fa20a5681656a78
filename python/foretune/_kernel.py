"""Finds a kernel's file, its text and its declared names, and reads what older saved operators do not record."""

import contextlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._command import Error, StrPath, run

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

IDENTIFIER = re.compile(r"\b[^\W\d]\w*")
# A line of a program has an assignment or begins with a declaration, unlike the name of a built-in kernel.
PROGRAM_LINE = re.compile(r"=|^\s*(sparse|dense|inout|temp|output|size)\s")
# A program that is given as a string has this name in datasets and exports.
PROGRAM_NAME = "program"
# In a saved operator of format 1 or 2, the export's opening comment begins with the expression, as a sum of products.
EXPRESSION_LINE = re.compile(r"^/\* (\w+(?:\[.*?\])? = .*)$", re.MULTILINE)
# In an export's comment these symbols stand for the sparse operand's extents. Each maps to the number of its mode.
EXTENT_SYMBOLS = {"rows": 0, "cols": 1, "extent0": 0, "extent1": 1, "extent2": 2}


@dataclass(frozen=True)
class Declarations:
    """The names that a kernel declares, which take precedence over the command's options as keywords."""

    operands: dict[str, dict[str, Any]]
    """The `role` and the `sizes` of each of an expression's operands, by name."""
    sizes: frozenset[str]
    """The names of the sizes."""

    def operand_with_role(self, role: str) -> str | None:
        """Returns the name of the first operand that has this role, if there is one."""
        return next((name for name, operand in self.operands.items() if operand["role"] == role), None)


def is_program_text(kernel: object) -> bool:
    """Returns whether a kernel is given as the text of a program, and not as a name or a path."""
    if not isinstance(kernel, str):
        return False
    is_file_name = kernel.lower().endswith((".ft", ".toml", ".json"))
    return "\n" in kernel or (PROGRAM_LINE.search(kernel) is not None and not is_file_name)


@contextlib.contextmanager
def kernel_argument(kernel: Any) -> Iterator[Any]:
    """Yields the kernel as the command takes it. A program's text becomes a file, which errors call `<program>`."""
    if not is_program_text(kernel):
        yield kernel
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{PROGRAM_NAME}.ft")
        path.write_bytes(kernel.encode())
        try:
            yield path
        except (Error, TypeError) as error:
            error.args = (str(error).replace(str(path), f"<{PROGRAM_NAME}>"),)
            raise


def is_expression(kernel: StrPath) -> bool:
    """Returns whether this is a built-in kernel or a `.ft` file, as opposed to a hand-written kernel."""
    return Path(kernel).suffix.lower() not in (".toml", ".json")


def read_declarations(kernel: StrPath) -> Declarations:
    """Returns the operands and sizes of an expression, or only the sizes of a hand-written kernel."""
    if not is_expression(kernel):
        return Declarations({}, _read_handwritten_sizes(Path(kernel)))
    operands = {operand["name"]: operand for operand in run("operands", [kernel], {})["operands"]}
    extents = " ".join(size for operand in operands.values() for size in operand["sizes"])
    text = without_comments(read_kernel_text(kernel) or "")
    temporaries_extents = " ".join(re.findall(r"\btemp\s+\w+\s*\[([^]]*)\]", text))
    defined_sizes = re.findall(r"\bsize\s+(\w+)\s*=", text)
    return Declarations(operands, frozenset(IDENTIFIER.findall(f"{extents} {temporaries_extents}") + defined_sizes))


def without_comments(text: str) -> str:
    """Returns a program's text without its comments."""
    return re.sub(r"#.*", "", text)


def _read_handwritten_sizes(path: Path) -> frozenset[str]:
    """Returns the sizes in a `kernel.toml`. Those of a T1 file have fixed names, which clash with no option."""
    try:
        return frozenset(tomllib.loads(_read_text(path)).get("sizes", ()) if path.suffix.lower() == ".toml" else ())
    except (OSError, TypeError, tomllib.TOMLDecodeError):
        # The command refuses such a file, and says where the mistake is.
        return frozenset()


def read_kernel_text(kernel: StrPath) -> str | None:
    """Returns the text of a `.ft` file, or None for a built-in kernel."""
    return _read_text(Path(kernel)) if os.fspath(kernel).lower().endswith(".ft") else None


def _read_text(path: Path) -> str:
    """Reads a text file. Like the command, it honours a byte order mark."""
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content), errors="replace")


def rebuild_kernel_text(source: str) -> str:
    """Rebuilds the `.ft` text from an export's opening comment, which is all that a saved operator of format 1 has."""
    expression, comment = _split_opening_comment(source)
    fields = dict(re.findall(r"^ \* (\w+): +(.*)$", comment, re.MULTILINE))

    # The dense operands include the output as their last, unless it has the sparse operand's pattern.
    dense = re.findall(r"\w+(?:\[.*?\])?", fields.get("dense", "").removesuffix(", row-major"))
    sparse = re.match(r"(\w+)\[(.*?)\]", fields.get("sparse", ""))
    if sparse and "output" in fields:
        output = f"{fields['output'].partition(',')[0]}[{sparse[2]}] like {sparse[1]}"
    else:
        output = dense.pop()
    lines = [f"sparse {sparse[0]}"] if sparse else []
    lines += [*(f"dense {operand}" for operand in dense), f"output {output}"]

    # Each size that stands in brackets needs a definition, unless it is one of the sparse operand's extents.
    modes = sparse[2].split(", ") if sparse else []
    subscripts = re.findall(r"\[.*?\]", " ".join([*lines, expression]))
    needed_sizes = set(IDENTIFIER.findall(" ".join(subscripts))) - set(modes)
    for name, formula in re.findall(r"(\w+) = ([^,]+)", fields.get("sizes", "")):
        if name in needed_sizes:
            lines.append(f"size {name} = {IDENTIFIER.sub(lambda symbol: modes[EXTENT_SYMBOLS[symbol[0]]], formula)}")
    return "\n".join([*lines, expression])


def linear_operands(source: str) -> set[str]:
    """Returns the operands that stand exactly once in every term, for a saved operator of format 1 or 2."""
    expression, _ = _split_opening_comment(source)
    right_side = expression.partition(" = ")[2]
    terms = re.split(r" [+-] ", re.sub(r"\[.*?\]", "", right_side).removeprefix("- "))
    factors_by_term = [term.split(" * ") for term in terms]
    return {name for name in factors_by_term[0] if all(factors.count(name) == 1 for factors in factors_by_term)}


def _split_opening_comment(source: str) -> tuple[str, str]:
    """Splits an export's opening comment into the expression and the lines that follow it."""
    _, expression, later_text = EXPRESSION_LINE.split(source, maxsplit=1)
    return expression, later_text.partition("*/")[0]
