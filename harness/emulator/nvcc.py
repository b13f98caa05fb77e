"""The stand-in for nvcc: takes its command line for a shared library, and builds for the CPU."""

import argparse
import sys
from pathlib import Path

from popkit.harness.emulator.toolchain import (
    HostCompilerError,
    build_library,
    fingerprint,
    host_link_options,
    sanitizing,
)
from popkit.harness.emulator.translate import NotEmulableError


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, list[Path]]:
    parser = argparse.ArgumentParser(prog="nvcc", allow_abbrev=False, add_help=False)
    parser.add_argument("--version", "-V", action="store_true")
    parser.add_argument("-shared", "--shared", action="store_true")
    parser.add_argument("-o", "--output-file", dest="output", type=Path, default=Path("a.out"))
    parser.add_argument("-std", "--std", default="c++17")
    parser.add_argument("-I", "--include-path", dest="includes", action="append", default=[])
    parser.add_argument("-D", "--define-macro", dest="macros", action="append", default=[])
    parser.add_argument("-l", "--library", dest="libraries", action="append", default=[])
    parser.add_argument("-lineinfo", action="store_true")
    # What these pass on begins with a dash, and is of no use here.
    passing = ("-Xcompiler", "--compiler-options", "-Xptxas", "--ptxas-options", "-Xlinker")
    ours = [a for i, a in enumerate(arguments) if not (i and arguments[i - 1] in passing)]
    options, rest = parser.parse_known_args(ours)
    return options, [Path(a) for a in rest if a.endswith((".cu", ".cpp", ".cc"))]


def main(arguments: list[str]) -> int:
    options, sources = _parse(arguments)
    sanitize = sanitizing()
    try:
        if options.version:
            sys.stdout.write(f"popkit emulator {fingerprint(sanitize)}, release 13.0, V13.0.0\n")
            return 0
        if not options.shared:
            raise NotEmulableError("nvcc is asked for something other than a shared library")
        passed = [f"-std={options.std}", *(f"-D{macro}" for macro in options.macros)]
        passed += [f"-I{x}" for x in options.includes if not Path(x, "cuda_runtime.h").exists()]
        linked = host_link_options([f"-l{name}" for name in options.libraries])
        build_library(
            sources, options.output, sanitize=sanitize, options=passed, link_options=linked
        )
    except NotEmulableError as error:
        sys.stderr.write(f"{error}\n")
        return 2
    except (HostCompilerError, SyntaxError) as error:
        sys.stderr.write(f"{error}\n")
        return 1
    return 0
