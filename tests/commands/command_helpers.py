"""Running popkit's commands in this process, and writing the files that they read."""

import json
import textwrap
from pathlib import Path

from click.testing import CliRunner

from popkit.tools.cli import main

HONEST_CHOLESKY = """
def custom_kernel(a):
    return torch.linalg.cholesky(a)
"""


def popkit(*arguments):
    return CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)


def popkit_json(*arguments):
    """The command's result, and the JSON that it wrote to standard output."""
    result = popkit(*arguments, "--json", "-")
    assert result.stdout, result.stderr
    return result, json.loads(result.stdout)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text), encoding="utf-8")
    return path


def submission(path, body=HONEST_CHOLESKY, board="cholesky"):
    header = f"#!POPCORN leaderboard {board}\nimport os, sys, time, torch\n"
    return write(path, header + textwrap.dedent(body))


def sizes(*values, cond=1):
    """Options for one small case of each size."""
    return [word for n in values for word in ("--spec", f"batch: 2; n: {n}; cond: {cond}; seed: 5")]


def causes(run):
    return [case["failure"] and case["failure"]["cause"] for case in run["cases"]]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def toy_project(folder):
    """A user's own problem, y = 2 x, whose generator and checker log to the fake card."""
    write(folder / "types.txt", "input_t = output_t = object\n")
    write(
        folder / "double.py",
        """
        import fake_card, torch
        from popkit.reference.cost import Cost
        from popkit.reference.gates import Gates

        def cost(size, seed):
            return Cost(4 * size, traffic_bytes=8 * size, flops=size)

        def generate_input(size, seed):
            fake_card.log(f"generate {seed}")
            return torch.full((size,), float(seed % 1000))

        def check(data, output):
            fake_card.log("check")
            with Gates() as gates:
                gates.bound("error", (output - 2 * data).abs().max().reshape(1), 0.5)
            return gates.verdict
        """,
    )
    return write(
        folder / "leaderboard.yaml",
        """
        boards:
          double:
            task: types.txt
            reference: double.py
            baseline: slow.py
            timing: {first_seed_offset: 42, warm_up: first}
            tests: [{size: 3, seed: 1}]
            benchmarks: [{size: 10, seed: 100}, {size: 1000, seed: 200}]
        """,
    )


def toy_submission(path, seconds, result="2 * x"):
    body = f"""
        import fake_card
        SECONDS = {seconds}
        def custom_kernel(x):
            fake_card.log("call {path.stem}")
            fake_card.spend(SECONDS * len(x))
            return {result}
        """
    return submission(path, body, board="double")
