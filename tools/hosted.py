"""Facts about GPU MODE's hosted platform, as of July 2026: its limits, cards and runner image."""

import sys

MAX_UPLOAD_BYTES = 1_000_000
BANNED_WORD = "stream"
UPLOAD_SUFFIXES = (".py", ".cu", ".cuh", ".cpp")

# The nvcc architecture of each NVIDIA runner.
ARCHITECTURES = {
    "T4": "sm_75",
    "L4": "sm_89",
    "L4x4": "sm_89",
    "A100": "sm_80",
    "H100": "sm_90a",
    "B200": "sm_100a",
    "NVIDIA": "sm_100a",
    "B200_Nebius": "sm_100a",
}
GPUS = (*ARCHITECTURES, "MI250", "MI300", "MI300x8", "MI355X")

RUNNER_VERSIONS = {
    "Python": "3.13",
    "nvcc": "13.3",
    "g++": "13",
    "CUTLASS": "4.5.2",
    "torch": "2.12.0",
    "triton": "3.7.0",
    "numpy": "2.3",
    "ninja": "1.11",
    "nvidia-cutlass-dsl": "4.5.2",
    "cuda-python": "13.0",
    "nvmath-python": "0.9.0",
}

# What a submission can import there: the staged files, the image's packages and torch's own needs.
_RUNNER_MODULES = frozenset(
    {"task", "utils", "reference"}
    | {"torch", "triton", "cutlass", "cuda", "nvidia", "nvmath", "numpy", "ninja", "wheel"}
    | {"requests", "packaging", "pytest", "yaml", "tinygrad", "helion"}
    | {"setuptools", "typing_extensions", "sympy", "networkx", "jinja2", "filelock", "fsspec"}
)


def is_on_runner(module: str) -> bool:
    top = module.partition(".")[0]
    return top in _RUNNER_MODULES or top in sys.stdlib_module_names
