"""The Python interface, which the commands use too. Bad input raises InputError."""

import atexit
import importlib.util
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from popkit.harness.audit.results import Audit
from popkit.harness.audit.run import run_audit
from popkit.harness.benchmark import run_benchmarks
from popkit.harness.history import record_run
from popkit.harness.locks import remove_stale_locks
from popkit.harness.profiling import ncu_command, run_profile
from popkit.harness.results import CaseResult, Run
from popkit.harness.runs import Progress, quiet
from popkit.harness.scoring import ranked_indices
from popkit.harness.stage import Submission, cutlass_environment, stage
from popkit.harness.testing import run_tests
from popkit.harness.variants import make_variants
from popkit.task.board import Board
from popkit.task.cases import Case, select_cases
from popkit.task.errors import InputError
from popkit.task.folders import TASK_FILE
from popkit.task.project import find_board, find_project
from popkit.task.spec import Spec
from popkit.tools.header import intended_header

__all__ = [
    "Audit",
    "CaseResult",
    "InputError",
    "Run",
    "audit",
    "bench",
    "board_for",
    "common_board",
    "load",
    "profile",
    "test",
]

PathLike: TypeAlias = str | os.PathLike[str]


def board_for(
    file: PathLike, leaderboard: str | None = None, problem: PathLike | None = None
) -> Board:
    """The board named by `leaderboard`, or else by the file's header."""
    path, folder = Path(file), Path(problem) if problem else None
    try:
        text = Submission.read(path).source.decode()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8, so the platform would refuse it: {error}") from None
    project = find_project(path.parent)
    for board in project.boards.values() if project else ():
        if board.entry and board.entry.resolve() == path.resolve():
            raise InputError(f"{path} is a source: run `popkit bundle`, and give {board.bundle}")
    name = leaderboard.lower() if leaderboard else intended_header(text).leaderboard
    if name is None and not (folder and (folder / TASK_FILE).is_file()):
        raise InputError(
            f"{path} names no board: start it with '#!POPCORN leaderboard NAME', or give "
            "--leaderboard"
        )
    return find_board(name, path.parent, folder)


def test(
    file: PathLike,
    *,
    leaderboard: str | None = None,
    problem: PathLike | None = None,
    cases: Sequence[str | int] = (),
    specs: Sequence[str | Spec] = (),
    tests_only: bool = False,
    sanitize: bool = False,
    timeout: float | None = None,
    progress: Progress = quiet,
) -> Run:
    """Check a submission on the board's tests and, if no case is picked, its ranked shapes."""
    board = board_for(file, leaderboard, problem)
    tests = select_cases(board.tests, cases, specs)
    ranked = [] if cases or specs or tests_only else _ranked_cases(board)
    submission = Submission.read(Path(file))
    with _stale_bundles(file) as stale:
        run = run_tests(
            board, submission, tests, ranked, sanitize=sanitize, timeout=timeout, progress=progress
        )
    return _recorded(run, stale)


test.__test__ = False  # type: ignore[attr-defined]  # pytest is not to collect it


def bench(
    *files: PathLike,
    leaderboard: str | None = None,
    problem: PathLike | None = None,
    cases: Sequence[str | int] = (),
    specs: Sequence[str | Spec] = (),
    baseline: bool = False,
    ranked: bool = False,
    secret: int | None = None,
    settings: Mapping[str, Iterable[object]] | None = None,
    timeout: float | None = None,
    progress: Progress = quiet,
) -> list[Run]:
    """Time submissions: one run for the baseline, if asked for, then one for each variant."""
    board = common_board(files, leaderboard, problem)
    choices = {name: _values(name, values) for name, values in (settings or {}).items()}
    submissions = [v for f in files for v in make_variants(Submission.read(Path(f)), choices)]
    if baseline:
        if board.baseline is None:
            raise InputError(f"the board '{board.name}' has no baseline")
        path = board.require_file("baseline")
        submissions.insert(0, replace(Submission.read(path), is_baseline=True))
    chosen = select_cases(board.benchmarks, cases, specs)
    if ranked and not cases and not specs:
        chosen = _ranked_cases(board)
    with _stale_bundles(*files) as stale:
        runs = run_benchmarks(
            board,
            submissions,
            chosen,
            ranked=ranked,
            secret=secret,
            timeout=timeout,
            progress=progress,
        )
    return [_recorded(run, stale) for run in runs]


def common_board(
    files: Sequence[PathLike], leaderboard: str | None, problem: PathLike | None
) -> Board:
    boards = {b.name: b for b in (board_for(file, leaderboard, problem) for file in files[::-1])}
    if len(boards) != 1:
        raise InputError(f"give files of one board; these are for: {', '.join(boards) or 'none'}")
    return boards.popitem()[1]


def profile(
    file: PathLike,
    *,
    leaderboard: str | None = None,
    problem: PathLike | None = None,
    cases: Sequence[str | int] = (),
    specs: Sequence[str | Spec] = (),
    ncu_report: PathLike | None = None,
    ncu_launches: int = 10,
    timeout: float | None = None,
    progress: Progress = quiet,
) -> Run:
    """List the launches of one call of each case, or write a Nsight Compute report of them."""
    board = board_for(file, leaderboard, problem)
    chosen = select_cases(board.benchmarks, cases, specs)
    if ncu_report and len(chosen) > 1:
        raise InputError("--ncu profiles one case: pick it with --case or --spec")
    ncu = ncu_command(Path(ncu_report), ncu_launches) if ncu_report else []
    submission = Submission.read(Path(file))
    with _stale_bundles(file) as stale:
        run = run_profile(board, submission, chosen, ncu=ncu, timeout=timeout, progress=progress)
    return _recorded(run, stale)


def audit(
    file: PathLike,
    *,
    leaderboard: str | None = None,
    problem: PathLike | None = None,
    cases: Sequence[str | int] = (),
    specs: Sequence[str | Spec] = (),
    budget: float | None = None,
    count: int | None = None,
    seed: int | None = None,
    neighbours: bool = True,
    timeout: float | None = None,
    progress: Progress = quiet,
) -> Audit:
    """Sweep a submission for wrong results, and look for the known ways of faking a time."""
    board = board_for(file, leaderboard, problem)
    ranked = select_cases(board.benchmarks or board.tests, cases, specs)
    tests = select_cases(board.tests) if board.tests and not (cases or specs) else []
    with _stale_bundles(file) as stale:
        found = run_audit(
            board,
            Submission.read(Path(file)),
            ranked,
            tests,
            seed=secrets.randbelow(10**6) if seed is None else seed,
            budget=budget,
            count=count,
            neighbours=neighbours,
            timeout=timeout,
            progress=progress,
        )
    found.notes += stale.values()
    return found


def load(
    file: PathLike, *, leaderboard: str | None = None, problem: PathLike | None = None
) -> Callable[[Any], Any]:
    """Import a submission into this process, beside its board's `task`, and give its kernel."""
    import torch

    from popkit.harness.emulator import activate

    board, path = board_for(file, leaderboard, problem), Path(file)
    folder = Path(tempfile.mkdtemp(prefix="popkit-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    stage(board, Submission.read(path), folder)
    os.environ |= cutlass_environment()
    remove_stale_locks()
    if not torch.cuda.is_available():
        activate()
    name = folder.name.replace("-", "_")
    spec = importlib.util.spec_from_file_location(name, path.absolute())
    if spec is None or spec.loader is None:
        raise InputError(f"{path} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Each board has its own `task`, so the staged modules are visible during this import alone.
    staged = [source.stem for source in folder.glob("*.py")]
    hidden = {stem: sys.modules.pop(stem) for stem in staged if stem in sys.modules}
    sys.path.insert(0, str(folder))
    try:
        spec.loader.exec_module(module)
    finally:
        sys.path.remove(str(folder))
        for stem in staged:
            sys.modules.pop(stem, None)
        sys.modules.update(hidden)
    kernel: Callable[[Any], Any] | None = getattr(module, "custom_kernel", None)
    if kernel is None:
        raise InputError(f"{path} defines no custom_kernel")
    return kernel


def _values(name: str, values: Iterable[object]) -> list[str]:
    listed = [values] if isinstance(values, str) else [str(value) for value in values]
    if not listed:
        raise InputError(f"the setting {name} has no value")
    return listed


def _ranked_cases(board: Board) -> list[Case]:
    return [Case(board.benchmarks[index], index) for index in ranked_indices(board)]


@contextmanager
def _stale_bundles(*files: PathLike) -> Iterator[dict[str, str]]:
    """Gives, after the block, a note for each stale bundle. It is found out while torch loads."""
    notes: dict[str, str] = {}

    def look() -> None:
        from popkit.tools.bundler.targets import staleness

        for path in map(Path, files):
            # Whatever is wrong with the sources is for `popkit bundle` to report, and must not
            # cost a finished run.
            with suppress(Exception):
                if reason := staleness(path):
                    notes[str(path)] = f"STALE BUNDLE: {reason}. Run `popkit bundle`."

    with ThreadPoolExecutor(1) as pool:
        looking = pool.submit(look)
        yield notes
        looking.result()


def _recorded(run: Run, stale: Mapping[str, str]) -> Run:
    if run.file in stale:
        run.notes.append(stale[run.file])
    try:
        record_run(run)
    except OSError as error:
        run.notes.append(f"This run is not in the history: {error}")
    return run
