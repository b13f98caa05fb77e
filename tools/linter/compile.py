"""The platform's warm-up step, without a card: what it builds, and how long that takes."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from popkit.harness.causes import diagnose_output
from popkit.harness.process import Child
from popkit.harness.runs import BUILD_LIMIT
from popkit.harness.stage import STAGED_NAME, Submission, stage, unstage
from popkit.task.errors import InputError
from popkit.tools.hosted import ARCHITECTURES
from popkit.tools.linter.finding import Finding
from popkit.tools.linter.request import Upload
from popkit.tools.machine import find_nvcc

_ANY_TASK = "from typing import Any\n\ninput_t = output_t = TestSpec = Any\n"


@dataclass(frozen=True)
class Kernel:
    name: str
    architecture: str
    registers: int
    spill_bytes: int  # stores and loads
    stack_bytes: int
    shared_bytes: int  # static only: dynamic shared memory is chosen at launch


@dataclass(frozen=True)
class Unit:
    name: str
    seconds: float
    kernels: list[Kernel]


@dataclass(frozen=True)
class Build:
    gpu: str
    seconds: float
    units: list[Unit]
    findings: list[Finding]
    output: str  # of a run that failed


def read_kernels(log: str) -> list[Kernel]:
    """What `ptxas -v` says of each kernel."""

    def number(pattern: str, text: str) -> int:
        found = re.search(rf"(\d+) {pattern}", text)
        return int(found[1]) if found else 0

    _, *pieces = re.split(r"Compiling entry function '([^']+)' for '([^']+)'", log)
    names = pieces[::3]
    if names and (demangler := shutil.which("c++filt")):
        command = [demangler, "--no-params", "--no-recurse-limit"]
        done = subprocess.run(command, input="\n".join(names), capture_output=True, text=True)
        names = done.stdout.replace("(anonymous namespace)::", "").splitlines()
    return [
        Kernel(
            name,
            architecture,
            number("registers", text),
            number("bytes spill stores", text) + number("bytes spill loads", text),
            number("bytes stack frame", text),
            number("bytes smem", text),
        )
        for name, architecture, text in zip(names, pieces[1::3], pieces[2::3], strict=True)
    ]


def compile_upload(upload: Upload, timeout: float) -> Build:
    """Run the file as the platform first does, with cold caches and no card in sight."""
    gpu = upload.gpu or (upload.board and upload.board.gpu)
    if gpu not in ARCHITECTURES:
        raise InputError(
            f"--compile needs --gpu or a header with one of {', '.join(ARCHITECTURES)}"
        )
    nvcc = find_nvcc()
    if nvcc is None:
        raise InputError("--compile needs nvcc: install the CUDA toolkit (no card is needed)")
    submission = Submission(upload.path, upload.content)
    with tempfile.TemporaryDirectory(prefix="popkit-") as name:
        folder = Path(name)
        if upload.board and (upload.board.reference or upload.board.evaluator):
            stage(upload.board, submission, folder)
        else:
            (folder / STAGED_NAME).write_bytes(upload.content)
            (folder / "task.py").write_text(_ANY_TASK)
        records = _install_recorder(folder, nvcc, ARCHITECTURES[gpu])
        command = [sys.executable, "-m", f"{__package__}.warm_up", ARCHITECTURES[gpu], str(records)]
        caches = dict.fromkeys(("POPKIT_CACHE", "XDG_CACHE_HOME"), str(folder / "cache"))
        env = {**caches, "CUDA_VISIBLE_DEVICES": "", "POPKIT_EMULATOR": "", "POPCORN_SEED": "1"}
        start = time.monotonic()
        with closing(Child(command, folder, env)) as child:
            stopped = not child.wait(timeout)
            finished = not stopped and child.read(0) is not None
            seconds = time.monotonic() - start
            output = "" if finished else unstage(child.output(), folder, submission, upload.board)
            ending = child.ending()
        calls = [json.loads(file.read_bytes()) for file in records.glob("*.json")]
    units = [Unit(c["name"], c["seconds"], read_kernels(c["log"])) for c in calls if c["passed"]]
    units.sort(key=lambda unit: unit.name)
    findings = _judge_time(seconds, stopped)
    if not stopped and not finished:
        findings.append(_judge_failure(output, ending))
    elif finished and not units:
        message = "importing the file ran no nvcc, so there is nothing to show"
        remedy = "fine for torch and Triton; a CUDA build belongs at the top level, not in a call"
        findings.append(Finding("warning", "compile", 0, message, remedy))
    return Build(gpu, seconds, units, findings, output)


def _install_recorder(folder: Path, nvcc: Path, architecture: str) -> Path:
    """A folder with an `nvcc` that calls the real one, and leaves a record of each call there."""
    records = folder / "recorder"
    records.mkdir()
    program = Path(__file__).with_name("recorder.py")
    command = shlex.join(map(str, [sys.executable, "-I", program, nvcc, architecture, records]))
    (records / "nvcc").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (records / "nvcc").chmod(0o755)
    return records


def _judge_time(seconds: float, stopped: bool) -> list[Finding]:
    remedy = (
        "leave torch's headers out of CUDA files, and build units side by side; a `load_inline` "
        "that the platform kills leaves a lock on which the next stage hangs"
    )
    if stopped:
        message = f"the import was stopped after {seconds:.0f} s"
        return [Finding("error", "build-time", 0, message, remedy)]
    if seconds > BUILD_LIMIT:
        message = f"the import took {seconds:.0f} s here; the platform allows {BUILD_LIMIT}"
        return [Finding("warning", "build-time", 0, message, remedy)]
    return []


def _judge_failure(output: str, ending: str) -> Finding:
    failure = diagnose_output(output, ending)
    if failure.cause == "needs a GPU":
        message = "the import needs a card, so what it builds after that point is not shown"
        return Finding("warning", "compile", 0, message, "build before the first use of the card")
    return Finding("error", "compile", 0, f"{failure.cause}: {failure.message}", "see the output")
