"""Builds CUDA source for the CPU with the host's g++, against the emulator's runtime."""

import functools
import hashlib
import os
import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from popkit.harness.emulator.translate import NotEmulableError, translate
from popkit.kernels.common.builds import build_cache, build_once

RUNTIME_NAME = "libpopkit_emulator.so"

_CUDA_RUNTIME = {"-lcuda", "-lcudart", "-lcudart_static", "-lcudadevrt"}
_HERE = Path(__file__).resolve().parent
_MACHINE_FLAGS = {
    "x86_64": ["-mavx2", "-mfma", "-mf16c", "-mbmi", "-mtls-dialect=gnu", "-fcf-protection=none"],
    "aarch64": ["-mtls-dialect=trad", "-fno-section-anchors", "-mbranch-protection=none"],
}
_COMMON_FLAGS = ["-fPIC", "-g1", "-w", "-fno-strict-aliasing", "-fno-math-errno", "-fno-plt"]
_SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize=shift-base,vptr,null"]
# -O1 builds much faster than -O2. The next two flags fuse multiplies and adds, as nvcc does.
_UNIT_FLAGS = [
    *("-O1", "-fexpensive-optimizations", "-ffp-contract=fast", "-fno-gnu-unique"),
    *("-fno-semantic-interposition", "-fno-stack-protector", "-fpermissive"),
    *("-fsanitize=alignment", "-fno-sanitize-recover=all"),
]
_CUTLASS = re.compile(r'^\s*#\s*include\s*[<"]((?:cutlass|cute)/[\w/.]+)', re.MULTILINE)
_GPU_HEADER = re.compile(
    r"fatal error: ((?:cu|nv|mma|cooperative_groups|thrust/|sm_|nccl|c10/cuda|ATen/cuda)\S*): No"
)
_GPU_NAME = re.compile(
    r"error: '((?:cuda[A-Z]|CU[a-z_]|cu[A-Z]|__)\w*)' (?:was not decl|does not name|has not)"
)


class HostCompilerError(Exception):
    """g++ has rejected the source. The message holds its diagnostics."""


def run_gxx(*arguments: str | Path) -> str:
    if platform.system() != "Linux" or platform.machine() not in _MACHINE_FLAGS:
        raise NotEmulableError("the emulator needs Linux on x86-64 or aarch64")
    if shutil.which("g++") is None:
        raise NotEmulableError("the emulator needs g++, which is not on PATH")
    done = subprocess.run(
        ["g++", *arguments],
        capture_output=True,
        errors="surrogateescape",
        env=os.environ | {"LC_ALL": "C", "LD_PRELOAD": ""},
        check=False,
    )
    if done.returncode == 0:
        return done.stdout
    if missing := _GPU_HEADER.search(done.stderr) or _GPU_NAME.search(done.stderr):
        raise NotEmulableError(f"the emulator has no {missing[1]}")
    raise HostCompilerError(done.stderr)


@functools.cache
def fingerprint(sanitize: bool) -> str:
    """Changes whenever a unit has to be rebuilt."""
    digest = hashlib.sha256((run_gxx("--version") + platform.machine()).encode())
    for pattern in ("include/**/*.h", "runtime/*", "toolchain.py", "translate.py"):
        for path in sorted(_HERE.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16] + ("-sanitized" if sanitize else "")


def _flags(sanitize: bool) -> list[str]:
    machine = _MACHINE_FLAGS.get(platform.machine(), [])
    return [*_COMMON_FLAGS, *machine, *(_SANITIZERS if sanitize else [])]


def sanitizing() -> bool:
    return os.environ.get("POPKIT_EMULATOR") == "sanitize"


def host_link_options(options: Sequence[str]) -> list[str]:
    """Linker options without CUDA's runtime. Any other CUDA library has no stand-in."""
    kept = [option for option in options if option not in _CUDA_RUNTIME]
    if needed := [option[2:] for option in kept if option.startswith(("-lcu", "-lnv"))]:
        raise NotEmulableError(f"the emulator has no {', '.join(needed)}")
    return kept


def runtime_library(sanitize: bool) -> Path:
    """The scheduler and its parts, built on first use."""

    def build(output: Path) -> None:
        # As one unit, so that the context switch is inlined into the barriers.
        unit, parts = output.with_suffix(".cpp"), sorted(_HERE.glob("runtime/*.cpp"))
        unit.write_text("".join(f"#include <runtime/{part.name}>\n" for part in parts))
        run_gxx(
            *("-std=c++17", "-O1" if sanitize else "-O2", "-shared", "-fno-gnu-unique"),
            *("-fno-semantic-interposition", "-fno-stack-protector", *_flags(sanitize)),
            *("-I", _HERE, "-I", _HERE / "include", unit, "-o", output, "-ldl", "-pthread"),
            f"-Wl,-soname,{RUNTIME_NAME}",
        )

    return build_once(build_cache("emulator") / fingerprint(sanitize) / RUNTIME_NAME, build)


def build_library(
    sources: Sequence[Path],
    output: Path,
    *,
    sanitize: bool,
    options: Sequence[str] = (),
    link_options: Sequence[str] = (),
) -> None:
    """Build CUDA files into a shared object. `options` are -I, -D and -std, as g++ takes them."""
    standard = ["-std=c++17", *(option for option in options if option.startswith("-std="))][-1]
    flags = [*_UNIT_FLAGS, *_flags(sanitize), standard]
    with tempfile.TemporaryDirectory() as scratch:
        objects = [Path(scratch, f"{i}.o") for i in range(len(sources))]
        for source, compiled in zip(sources, objects, strict=True):
            if template := _CUTLASS.search(source.read_text(errors="replace")):
                raise NotEmulableError(f"the emulator has no {template[1]}")
            text = run_gxx(
                *("-E", "-ftrack-macro-expansion=0", "-D__CUDA_ARCH__=900"),
                *("-isystem", str(_HERE / "include"), *options, *flags),
                *("-include", "cuda_runtime.h", "-x", "c++", source),
            )
            translated = compiled.with_suffix(".ii")
            translated.write_text(translate(text), errors="surrogateescape")
            run_gxx("-c", *flags, translated, "-o", compiled)
        runtime = runtime_library(sanitize)
        run_gxx(
            *objects,
            *("-shared", "-o", str(output), "-Wl,--no-as-needed", str(runtime), *link_options),
            *("-Xlinker", f"-rpath={runtime.parent}"),
            *("-Wl,--wrap=__tls_get_addr", *(_SANITIZERS if sanitize else [])),
        )
