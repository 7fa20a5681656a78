"""Checks and times the exports of one program beside the fastest sequence of library calls. programs.py runs this.

It reads a job as JSON from standard input, and prints a line of JSON for each matrix.
"""

import ctypes
import json
import sys
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from common import Report, read_csr
from library_calls import Libraries, call, invoke
from library_programs import PROBLEMS, Problem, Route, Step, step, uniform

SELECTION_ROUNDS = 3
FINAL_ROUNDS = 11
SAMPLE_SECONDS = 0.004
# A sequence that takes this many times as long as the fastest in the first round is not timed again.
HOPELESS_RATIO = 2.5
# A program with inouts restarts from their initial values after at most this many calls, so that they stay normal.
CALLS_PER_RESTART = 16
# An iteration that diverges, as on a matrix that is far from symmetric, restarts before it reaches this magnitude.
MAX_MAGNITUDE = 1e20
# The error of an element may be this share of its magnitude plus the mean magnitude of its array.
TOLERANCE = 1e-3


class Sequence(NamedTuple):
    names: list[str]
    steps: list[Step]


class Candidate:
    """A sequence of calls whose results were checked."""

    def __init__(self, libraries: Libraries, problem: Problem, sequence: Sequence) -> None:
        self.problem = problem
        self.sequence = sequence
        self.name = ", ".join(sequence.names)
        self.run = libraries.timer([entry for part in sequence.steps for entry in part.calls])
        self.check()
        self.calls_per_restart = self.count_bounded_calls() if problem.initial else sys.maxsize

    def count_bounded_calls(self) -> int:
        """Returns how many calls after the first keep every output within MAX_MAGNITUDE."""
        self.restart()
        self.run(2)
        for calls in range(1, CALLS_PER_RESTART):
            self.run(1)
            if not all((np.abs(output) < MAX_MAGNITUDE).all() for output in self.problem.outputs):
                return calls
        return CALLS_PER_RESTART

    def restart(self) -> None:
        for output, initial in zip(self.problem.outputs, self.problem.initial or [], strict=False):
            output[...] = initial

    def check(self) -> None:
        for output in self.problem.outputs:
            output.fill(np.nan)
        self.restart()
        self.run(1)
        read_result = self.sequence.steps[-1].read_result
        results = [read_result()] if read_result else self.problem.outputs
        for result, expected in zip(results, self.problem.expected, strict=True):
            typical = np.abs(expected[np.isfinite(expected)]).mean()
            if not np.allclose(result, expected, rtol=TOLERANCE, atol=TOLERANCE * typical):
                raise SystemExit(f"The result is wrong from: {self.name}")

    def sample(self) -> float:
        """Returns the mean seconds of a call. The first call after a restart only warms the caches."""
        seconds = 0.0
        calls = 0
        while seconds < SAMPLE_SECONDS:
            self.restart()
            repeats = min(1 + int(SAMPLE_SECONDS / self.run(1)), self.calls_per_restart)
            seconds += self.run(repeats)
            calls += repeats
        if self.problem.initial and not all(np.isfinite(output).all() for output in self.problem.outputs):
            raise SystemExit(f"The iteration overflowed in: {self.name}")
        return seconds / calls


def race(candidates: list[Candidate], rounds: int) -> list[float]:
    """Returns each candidate's median seconds, from rounds whose order rotates."""
    samples: list[list[float]] = [[] for _ in candidates]
    for first in range(rounds):
        for turn in range(len(candidates)):
            index = (first + turn) % len(candidates)
            samples[index].append(candidates[index].sample())
    return list(map(median, samples))


def contenders(candidates: list[Candidate]) -> list[Candidate]:
    times = race(candidates, 2)
    return [candidate for candidate, time in zip(candidates, times, strict=True) if time < HOPELESS_RATIO * min(times)]


def fastest_sequence(libraries: Libraries, problem: Problem, route: Route) -> Candidate:
    """Chooses the step of one stage after another, each by the time of the whole sequence."""

    def candidate(names: list[str]) -> Candidate:
        steps = [stage[name] for stage, name in zip(route, names, strict=True)]
        return Candidate(libraries, problem, Sequence(names, steps))

    best = candidate([next(iter(stage)) for stage in route])
    for position, stage in enumerate(route):
        names = best.sequence.names
        others = [candidate([*names[:position], name, *names[position + 1 :]]) for name in list(stage)[1:]]
        if others:
            remaining = contenders([best, *others])
            best = remaining[np.argmin(race(remaining, SELECTION_ROUNDS))]
    return best


def load_export(libraries: Libraries, problem: Problem, a: Any, file: str) -> Candidate:
    export = ctypes.CDLL(file)
    plan = invoke(export.program_prepare, *a.shape, a.indptr, a.indices, a.data)
    if not plan:
        raise SystemExit("The export refused the matrix")
    run = call(export.program_run, plan, *problem.inputs, *problem.outputs)
    return Candidate(libraries, problem, Sequence(["the export"], [step(run)]))


def random_matrix(file: str) -> Any:
    """Returns a file's pattern with positive random values, which are symmetric if the pattern is."""
    a = read_csr(file).astype(np.float32)
    a.data = uniform(a.nnz) + np.float32(0.5)
    if a.shape[0] == a.shape[1] and (symmetric := a + a.T).nnz == a.nnz:
        a = (symmetric / 2).astype(np.float32)
        a.sort_indices()
    a.indptr = a.indptr.astype(np.int32)
    a.indices = a.indices.astype(np.int32)
    return a


def time_matrix(libraries: Libraries, job: Report, matrix: str, export: str | None) -> Report:
    a = random_matrix(matrix)
    problem = PROBLEMS[job["program"]](libraries, a, job["sizes"])
    baselines = contenders([fastest_sequence(libraries, problem, route) for route in problem.routes])
    exports = [load_export(libraries, problem, a, export)] if export else []
    times = race([*baselines, *exports], FINAL_ROUNDS)
    # The second check finds state that an earlier call left behind in a plan or a handle.
    for candidate in (*baselines, *exports):
        candidate.check()
    fastest = np.argmin(times[: len(baselines)])
    return {
        "library_seconds": times[fastest],
        "export_seconds": times[-1] if export else None,
        "sequence": baselines[fastest].name,
    }


def main() -> None:
    job = json.load(sys.stdin)
    libraries = Libraries(job["wrappers"], job["graphblas"])
    for matrix, export in job["exports"].items():
        print(json.dumps(time_matrix(libraries, job, matrix, export)), flush=True)


if __name__ == "__main__":
    main()
