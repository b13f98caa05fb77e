"""Makes torch's `load_inline` build its CUDA sources for the emulator.

They become a library of their own, which the ordinary C++ extension then links to.
"""

import functools
import hashlib
import importlib.machinery
import inspect
import re
import shlex
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from popkit.harness.emulator.toolchain import (
    HostCompilerError,
    build_library,
    fingerprint,
    host_link_options,
    sanitizing,
)
from popkit.kernels.common.builds import build_cache, build_once

_MODULE = "torch.utils.cpp_extension"
_HEADERS = Path(__file__).resolve().with_name("include")
_IMPLICIT_HEADERS = "#include <torch/types.h>\n#include <cuda.h>\n#include <cuda_runtime.h>\n"
_CUDA_TENSOR = re.compile(r"\bis_cuda\b|\bkCUDA\b|\bDeviceType::CUDA\b")


def _on_cpu(sources: str | Sequence[str]) -> str:
    """One text, in which asking for a CUDA tensor means asking for a CPU tensor."""
    text = sources if isinstance(sources, str) else "\n".join(sources)
    return _CUDA_TENSOR.sub(lambda m: m[0].replace("cuda", "cpu").replace("CUDA", "CPU"), text)


def _build_cuda(extension: ModuleType, call: dict[str, Any]) -> Path:
    source = "" if call.get("no_implicit_headers") else _IMPLICIT_HEADERS
    source = f'#line 1 "cuda.cu"\n{source}{_on_cpu(call["cuda_sources"])}\n'
    # With __CUDA_ARCH__, torch's headers would choose code that only nvcc can build.
    options = ["-U__CUDA_ARCH__", "-std=c++20", f"-DTORCH_EXTENSION_NAME={call['name']}"]
    options += [x for x in call.get("extra_cuda_cflags") or () if x.startswith(("-D", "-I"))]
    options += [f"-I{folder}" for folder in call.get("extra_include_paths") or ()]
    options += [f"-isystem{x}" for x in [*extension.include_paths(), sysconfig.get_path("include")]]
    linked = [f"-L{extension.TORCH_LIB_PATH}", "-lc10", "-ltorch_cpu", "-ltorch_python"]

    def build(output: Path) -> None:
        unit = output.with_suffix(".cu")
        unit.write_text(source, encoding="utf-8")
        try:
            build_library(
                [unit], output, sanitize=sanitizing(), options=options, link_options=linked
            )
        except HostCompilerError as error:
            raise RuntimeError(f"Error building extension '{call['name']}': {error}") from None

    key = hashlib.sha256("\0".join([extension.torch.__version__, source, *options]).encode())
    folder = build_cache("emulator") / fingerprint(sanitizing())
    return build_once(folder / f"inline-{key.hexdigest()[:32]}.so", build)


def _patch(extension: ModuleType) -> None:
    original = extension.load_inline

    @functools.wraps(original)
    def load_inline(*arguments: Any, **keywords: Any) -> Any:
        call = inspect.signature(original).bind(*arguments, **keywords).arguments
        if call.get("cuda_sources"):
            linked = host_link_options(call.get("extra_ldflags") or ())
            library = shlex.quote(str(_build_cuda(extension, call)))
            call |= {
                "cpp_sources": _on_cpu(call["cpp_sources"]),
                "cuda_sources": None,
                "with_cuda": False,
                "extra_ldflags": ["-Wl,--no-as-needed", library, *linked],
                "extra_include_paths": [str(_HEADERS), *(call.get("extra_include_paths") or ())],
            }
        return original(**call)

    vars(extension)["load_inline"] = load_inline


class _PatchOnImport(importlib.machinery.SourceFileLoader):
    """Importing the module takes a while, so it is patched only if somebody wants it."""

    @classmethod
    def find_spec(cls, name: str, path: Any, target: object = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec and spec.origin:
            spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _patch(module)


@functools.cache
def emulate_load_inline() -> None:
    if _MODULE in sys.modules:
        _patch(sys.modules[_MODULE])
    else:
        sys.meta_path.insert(0, _PatchOnImport)
