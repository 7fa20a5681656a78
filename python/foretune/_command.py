"""Running the `foretune` command."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import traceback
import warnings
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import files
from pathlib import Path
from typing import Any

StrPath = str | os.PathLike[str]

# The time that an interrupted command has to stop its compilers and workers, before it is killed.
GRACE_SECONDS = 2
# A notebook asks all programs for colours. And if Python is killed, the end of its pipe stops the command.
ENVIRONMENT = {"NO_COLOR": "1", "FORETUNE_STOPS_WITH_STDIN": "1"}


class Error(RuntimeError):
    """Foretune refused the work, or could not finish it."""


@functools.cache
def program() -> str:
    """The binary that was installed with this package, whether or not its folder is on the PATH."""
    folders = [str(Path(str(own.locate())).parent) for own in files("foretune") or [] if own.name == "foretune"]
    found = shutil.which(
        "foretune", path=os.pathsep.join([*folders, sysconfig.get_path("scripts"), *os.get_exec_path()])
    )
    if found is None:
        raise Error("the foretune binary is missing; install the package again")
    return os.path.abspath(found)


@functools.cache
def options_of(command: str) -> frozenset[str]:
    """As keywords."""
    text = subprocess.check_output([program(), command, "--help"], env=os.environ | ENVIRONMENT, encoding="utf-8")
    names = re.findall(r"^ {2}(?:-\w, | {4})--([a-z-]+)", text, re.MULTILINE)
    return frozenset(name.replace("-", "_") for name in names)


def words_for(options: Mapping[str, Any]) -> Iterator[str]:
    """A list repeats its option, and a mapping gives it as NAME=VALUE. None and False leave it out."""
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(given, Mapping):
            given = [f"{key}={str(own).lower() if isinstance(own, bool) else own}" for key, own in given.items()]
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is True:
                yield flag
            elif value is not None and value is not False:
                yield f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}"


def run(command: str, arguments: Iterable[StrPath], options: Mapping[str, Any], verbose: bool = False) -> Any:
    """Returns what the command prints as JSON. Its warnings become Python's."""
    words = [program(), command, "--json", *words_for(options), "--", *arguments]
    notes = []
    with (
        tempfile.TemporaryFile() as result,
        subprocess.Popen(
            words,
            env=os.environ | ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=result,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        try:
            for note in process.stderr or []:
                notes.append(note)
                if verbose:
                    print(note, end="", file=sys.stderr)
            process.wait()
        finally:
            _stop(process)
        if process.returncode:
            raise Error(_complaint("".join(notes)) or f"foretune ended with status {process.returncode}")
        for note in notes:
            if note.startswith("warning: "):
                warnings.warn(note.removeprefix("warning: ").rstrip(), stacklevel=_stack_level_of_user())
        result.seek(0)
        return json.load(result)


def _stack_level_of_user() -> int:
    """Returns the `stacklevel` at which a warning of the caller's points at the first frame outside this package."""
    modules = (frame.f_globals.get("__package__") for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return next((level for level, package in enumerate(modules, 1) if package != __package__), 1)


def _stop(process: "subprocess.Popen[str]") -> None:
    try:
        process.terminate()
        process.wait(GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        pass
    finally:
        process.kill()
        process.wait()


def _complaint(notes: str) -> str:
    """From the first error on, without the command line's usage."""
    errors = re.split(r"^error: ", notes, maxsplit=1, flags=re.MULTILINE)[-1]
    return re.split(r"^(?:Usage:|For more information)", errors, flags=re.MULTILINE)[0].strip()
