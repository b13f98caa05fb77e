"""What only a real card can show."""

import pytest
from command_helpers import causes, popkit_json, sizes, submission

pytestmark = pytest.mark.gpu


def test_a_cuda_fault_costs_one_case(tmp_path):
    body = """
        def custom_kernel(a):
            if a.shape[-1] == 4: a[torch.tensor([99], device=a.device)]
            return torch.linalg.cholesky_ex(a).L
        """
    _, run = popkit_json("test", submission(tmp_path / "a.py", body), *sizes(3, 4, 5))
    assert causes(run) == [None, "CUDA fault", None]


def test_a_profile_holds_the_kernels_of_one_call(tmp_path):
    file = submission(tmp_path / "a.py", "def custom_kernel(a): return a.sin().cos()")
    _, run = popkit_json("profile", file, "--case", 0)
    first, second = run["cases"][0]["launches"]
    assert "sin" in first["name"] and "cos" in second["name"]


def test_bench_samples_and_checks(tmp_path):
    result, found = popkit_json("bench", submission(tmp_path / "a.py"), "--case", 0)
    (case,) = found["runs"][0]["cases"]
    assert result.exit_code == 0 and case["stats"]["runs"] >= 3 and case["floor"] and case["shares"]


def test_triton(tmp_path):
    pytest.importorskip("triton")
    body = """
        import triton, triton.language as tl
        @triton.jit
        def root(a, out):
            i = tl.program_id(0)
            tl.store(out + i, tl.sqrt_rn(tl.load(a + i)))
        def custom_kernel(a):
            out = torch.empty_like(a)
            root[(len(a),)](a, out)
            return out
        """
    assert popkit_json("test", submission(tmp_path / "a.py", body), *sizes(1))[1]["passed"]
