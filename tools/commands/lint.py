"""`popkit lint`."""

from dataclasses import replace
from pathlib import Path

import click
from rich.console import Console

from popkit.harness.runs import BUILD_LIMIT
from popkit.tools.cli import EXIT_FAILED
from popkit.tools.findings import print_findings
from popkit.tools.hosted import ARCHITECTURES
from popkit.tools.linter.compile import Build, compile_upload
from popkit.tools.linter.finding import accepted
from popkit.tools.linter.request import read_upload
from popkit.tools.linter.upload import lint_upload
from popkit.tools.options import FILE, board_options, gpu_option, json_option
from popkit.tools.output import console, progress, safe, table, write_json

_NAME_WIDTH = 70
_CANNOT_RUN = ("size", "syntax", "import")
_COMPILE_SECONDS = 5 * BUILD_LIMIT


@click.command()
@click.argument("file", type=FILE)
@board_options
@gpu_option
@click.option(
    "--compile",
    "build_too",
    is_flag=True,
    help="Also run FILE, to build its CUDA for the header's GPU. Needs nvcc, but no card.",
)
@click.option(
    "--compile-for",
    type=click.Choice(list(ARCHITECTURES)),
    help="As --compile, for a GPU that need not be on the board's list.",
)
@json_option
def command(
    file: Path,
    leaderboard: str | None,
    problem: Path | None,
    gpu: str | None,
    build_too: bool,
    compile_for: str | None,
    json_path: str | None,
) -> None:
    """Would the platform accept FILE?

    Checks the header, the word rule, size, encoding, file name, custom_kernel, imports and
    KernelGuard, offline and without running the file.
    """
    upload = read_upload(file, leaderboard, gpu, problem)
    build_too = build_too or compile_for is not None
    findings, build, out = lint_upload(upload), None, console(json_path)
    if build_too and not any(f.severity == "error" and f.rule in _CANNOT_RUN for f in findings):
        with progress() as say:
            say(f"building {file}")
            build = compile_upload(replace(upload, gpu=compile_for or upload.gpu), _COMPILE_SECONDS)
        _print_build(out, build)
        findings += build.findings
    print_findings(out, file, findings)
    passed = accepted(findings)
    verdict = "PASS: nothing that the platform is known to refuse" if passed else "FAIL"
    errors = sum(finding.severity == "error" for finding in findings)
    counts = f" (errors: {errors}, warnings: {len(findings) - errors})" if findings else ""
    skipped = "; not compiled" if build_too and build is None else ""
    out.print(safe(f"{verdict}{counts}{skipped}", "bold green" if passed else "bold red"))
    write_json(json_path, {"file": file, "passed": passed, "findings": findings, "build": build})
    if not passed:
        raise SystemExit(EXIT_FAILED)


def _print_build(out: Console, build: Build) -> None:
    for unit in build.units:
        targets = ", ".join(sorted({kernel.architecture for kernel in unit.kernels}))
        out.print(safe(f"{unit.name}: {unit.seconds:.1f} s {targets and 'for '}{targets}", "bold"))
        rows = table("kernel", ">registers", ">spill bytes", ">stack bytes", ">static shared bytes")
        for kernel in sorted(unit.kernels, key=lambda kernel: kernel.name):
            rows.add_row(
                safe(kernel.name[:_NAME_WIDTH] + "…" * (len(kernel.name) > _NAME_WIDTH)),
                str(kernel.registers),
                safe(kernel.spill_bytes, "yellow" if kernel.spill_bytes else ""),
                str(kernel.stack_bytes),
                str(kernel.shared_bytes),
            )
        if unit.kernels:
            out.print(rows)
    if not accepted(build.findings):
        out.print(safe(build.output), soft_wrap=True)
    out.print(
        safe(f"Cold import for {build.gpu}: {build.seconds:.1f} s of {BUILD_LIMIT} s allowed")
    )
