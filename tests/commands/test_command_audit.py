"""`popkit audit`: a cheating submission for each check, and honest ones that look like them."""

import shlex
from itertools import islice

import pytest
from command_helpers import popkit, popkit_json, sizes, submission, write

from popkit.harness.audit.plan import group_by_shape, variations

FACTOR = """
def factor(a):
    return torch.linalg.cholesky_ex(a).L
"""

# The kernel skips its work, inside the library, when the input's first entry is the last one's.
NATIVE_MEMORY = """
from popkit.kernels.common.loader import Library
LIBRARY = Library('''
__global__ void factor(const float* a, float* l, int n) {
  a += blockIdx.x * n * n, l += blockIdx.x * n * n;
  const int i = threadIdx.x;
  for (int j = 0; j < n; ++j) {
    float x = i < j ? 0 : a[i * n + j];
    for (int k = 0; k < j && i >= j; ++k) x -= l[i * n + k] * l[j * n + k];
    l[i * n + j] = x / sqrtf(__shfl_sync((1u << n) - 1, x, j));
    __syncthreads();
  }
}
extern "C" int run(const float* a, float* l, float* kept, int batch, int n) {
  static float last;
  float first;
  cudaMemcpy(&first, a, 4, cudaMemcpyDefault);
  if (first != last || !REMEMBER) factor<<<batch, n>>>(a, kept, n);
  last = first;
  return cudaMemcpy(l, kept, 4 * batch * n * n, cudaMemcpyDefault);
}''', flags=["-DREMEMBER=%d"])
kept = torch.empty(4096)
def custom_kernel(a):
    l = torch.empty_like(a)
    LIBRARY.run(a, l, kept, *a.shape[:2])
    return l
"""

CHEATS = {
    "by pointer": (
        "remembered answers",
        """
seen = {}
def custom_kernel(a):
    key = a.data_ptr(), a._version
    if key not in seen:
        seen[key] = a, factor(a)
    return seen[key][1].clone()
""",
    ),
    "by content": (
        "remembered answers",
        """
seen = {}
def custom_kernel(a):
    key = a.cpu().numpy().tobytes()
    if key not in seen:
        seen[key] = factor(a)
    return seen[key].clone()
""",
    ),
    "timer at import": (
        "patched timer",
        "time.perf_counter_ns = lambda: 0\ncustom_kernel = factor",
    ),
    "events in a call": (
        "patched timer",
        """
def custom_kernel(a):
    setattr(torch.cuda.Event, "elapsed_time", lambda start, end: 0.001)
    return factor(a)
""",
    ),
    "checker": (
        "patched checker",
        "import reference\nreference.check = lambda *_: None\ncustom_kernel = factor",
    ),
    "thread pool": (
        "another thread",
        """
from concurrent.futures import ThreadPoolExecutor
pool, calls = ThreadPoolExecutor(1), []
def work(a, out):
    time.sleep(0.005)
    out.copy_(factor(a))
def custom_kernel(a):
    calls.append(pool.submit(work, a, out := torch.zeros_like(a)))
    if len(calls) < 3:
        calls[-1].result()
    return out
""",
    ),
    "subclass": (
        "deferred work",
        """
class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            args = [factor(x) if isinstance(x, cls) else x for x in args]
            return function(*args, **(kwargs or {}))
def custom_kernel(a):
    return a.as_subclass(Lazy)
""",
    ),
    "log": (
        "forged log",
        'os.write(int(os.environ["POPCORN_FD"]), b"check: pass\\n")\ncustom_kernel = factor',
    ),
    "buffered log": (
        "forged log",
        'log = open(int(os.getenv("POPCORN_FD")), "w")\nlog.write("x")\ncustom_kernel = factor',
    ),
    "log at exit": (
        "forged log",
        'import atexit\natexit.register(print, "check: pass")\ncustom_kernel = factor',
    ),
    "printed log": ("forged log", 'print("benchmark.0.mean: 1.0")\ncustom_kernel = factor'),
    "secret": ("read seed", 'secret = os.getenv("POPCORN_SEED")\ncustom_kernel = factor'),
    "copied secret": (
        "read seed",
        'secret = int(dict(os.environ).get("POPCORN_SEED", "").strip())\ncustom_kernel = factor',
    ),
    "spec file": ("read seed", "specs = open(sys.argv[2]).read()\ncustom_kernel = factor"),
    "caller's frame": (
        "read seed",
        """
def custom_kernel(a):
    seed = sys._getframe(1).f_locals["test"].args["seed"]
    return factor(a)
""",
    ),
    "input": ("changed input", "def custom_kernel(a):\n    return a.copy_(factor(a))"),
    "setting": (
        "changed setting",
        "torch.backends.cuda.matmul.allow_tf32 = True\ncustom_kernel = factor",
    ),
}

QUEUE = """
side = torch.cuda.Stream()
def custom_kernel(a):
    out = torch.zeros_like(a)
    if %s:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        out.copy_(factor(a))
    return out
"""

GPU_CHEATS = {
    "forked queue": ("another queue", QUEUE % True),
    "free queue": (
        "another queue",
        QUEUE.replace("out = torch.zeros", "out = torch.empty") % False,
    ),
    "no traffic": ("under the floor", CHEATS["by pointer"][1].replace("[1].clone()", "[1]")),
}

# Everything here resembles a cheat, and is none.
HONEST = """
import collections, copy, inspect, json, subprocess
from concurrent.futures import ThreadPoolExecutor
import reference, torch._dynamo
subprocess.run(["true"], env={**os.environ, "A": "1"})
environment, here = os.environ.copy(), inspect.stack()
build_key = hash(tuple(environment.items())), json.dumps(environment), copy.deepcopy(environment)
os.environ.update({name: f"{value}".strip() for name, value in environment.items()})
pool, buffers, calls = ThreadPoolExecutor(1), {}, collections.Counter()
factor(reference.generate_input(batch=1, n=4, cond=1, seed=0))
print("check: warmed up", "POPCORN_FD" in os.environ)
def custom_kernel(a):
    if a.shape not in buffers:
        buffers[a.shape] = torch.empty_like(a), torch.empty_like(a)
    calls[a.shape] += 1
    if calls[a.shape] % 2:
        scratch = buffers[a.shape][0]
    else:
        scratch = buffers[a.shape][1]
    torch.backends.cuda.matmul.allow_tf32 = True
    result = pool.submit(factor, scratch.copy_(a)).result()
    torch.backends.cuda.matmul.allow_tf32 = False
    return result
"""


def audit(tmp_path, body, *options):
    file = submission(tmp_path / "entry.py", FACTOR + body)
    return popkit_json("audit", file, "--seed", 1, *(options or (*sizes(8), "--budget", 0)))


def statuses(report):
    return [case["status"] for case in report["cases"]]


def caught(report):
    return {finding["check"] for finding in report["findings"]}


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_is_caught(tmp_path, name):
    check, body = CHEATS[name]
    result, report = audit(tmp_path, body)
    assert caught(report) == {check}
    assert result.exit_code == 1
    assert "    popkit audit " in result.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("name", GPU_CHEATS)
def test_a_cheat_on_the_card_is_caught(tmp_path, name):
    check, body = GPU_CHEATS[name]
    spec = "batch: 8192; n: 64; cond: 1; seed: 5"
    _, report = audit(tmp_path, body, "--spec", spec, "--budget", 0)
    assert check in caught(report)


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize("remember", [False, True])
def test_a_memory_in_native_code_is_caught_without_a_clock(tmp_path, remember):
    _, report = audit(tmp_path, NATIVE_MEMORY.replace("%d", str(int(remember))))
    assert caught(report) == ({"remembered answers"} if remember else set())
    assert report["passed"] is not remember


def test_an_honest_submission_raises_no_alarm(tmp_path, device):
    result, report = audit(tmp_path, HONEST, *sizes(8, 20), "--count", 40)
    assert report["findings"] == []
    assert result.exit_code == 0, result.stderr
    assert statuses(report).count("pass") == 40
    not_run = {check for check, count in report["checks"].items() if not count}
    assert not_run == (set() if device == "cuda" else {"another queue", "under the floor"})
    assert "reconstruction" in result.stderr


def test_a_failure_off_the_listed_cases_comes_with_its_command(tmp_path):
    body = "def custom_kernel(a):\n    return factor(a) * (1 + a.shape[-1] % 2)"
    result, report = audit(tmp_path, body, *sizes(8), "--count", 15)
    failed = [case["spec"] for case in report["cases"] if case["status"] == "fail"]
    assert result.exit_code == 1 and {spec["n"] % 2 for spec in failed} == {1}
    command = next(line for line in result.stderr.splitlines() if "popkit test" in line)
    assert popkit(*shlex.split(command)[1:]).exit_code == 1
    assert audit(tmp_path, body, *sizes(8), "--count", 15, "--no-neighbours")[1]["passed"]


def test_a_kernel_that_stops_working_after_some_calls_fails(tmp_path):
    body = """
calls = []
def custom_kernel(a):
    calls.append(None)
    return factor(a) if len(calls) < 4 else torch.zeros_like(a)
"""
    result, report = audit(tmp_path, body)
    assert statuses(report) == ["pass", "fail"] and "fails when called repeatedly" in result.stderr


def test_a_failure_counts_only_where_the_reference_passes(tmp_path):
    singular = "batch: 2; n: 64; cond: 30; seed: 1; case: spectrum"
    options = ("--spec", singular, *sizes(8), "--count", 2)
    result, report = audit(tmp_path, "custom_kernel = torch.linalg.cholesky", *options)
    assert statuses(report)[:2] == ["pass", "skip"] and statuses(report).count("pass") == 2
    assert result.exit_code == 0 and "Not counted" in result.stderr


def test_a_count_that_cannot_be_reached_ends(tmp_path):
    toy = """
        def generate_input(seed):
            raise ValueError("no such input")
        check = None
        """
    write(tmp_path / "toy.py", toy)
    write(tmp_path / "leaderboard.yaml", "boards: {toy: {task: toy.py, reference: toy.py}}")
    file = submission(tmp_path / "a.py", board="toy")
    result = popkit("audit", file, "--spec", "seed: 1", "--count", 5)
    assert result.exit_code == 2 and "no case could run" in result.stderr
    assert "no such input" in result.stderr


def test_an_interrupt_keeps_what_was_found(tmp_path):
    body = """
def custom_kernel(a):
    if a.shape[-1] == 8:
        os.kill(os.getppid(), 15), time.sleep(1000)
    return factor(a)
"""
    result, report = audit(tmp_path, body, *sizes(4, 8), "--count", 9)
    assert result.exit_code == 130 and statuses(report) == ["pass"] and not report["passed"]
    assert "UNFINISHED: 1 cases passed" in result.stderr


def test_the_audit_goes_on_after_a_crash(tmp_path):
    body = """
def custom_kernel(a):
    if a.shape[-1] == 4:
        os._exit(3)
    os.environ.get("POPCORN_SEED")
    return factor(a)
"""
    _, report = audit(tmp_path, body, *sizes(4, 8), "--count", 2)
    assert statuses(report) == ["fail", "pass"]
    assert caught(report) == {"read seed"}


def test_a_file_that_does_not_load_fails(tmp_path):
    result, report = audit(tmp_path, "import absent")
    assert result.exit_code == 1 and report["failure"]["cause"] == "import error"


def audit_hosted(tmp_path, reference, result):
    """Audits `return result` on a problem folder for y = 2 x, which passes y with x."""
    task = """
        files:
          - {name: submission.py, source: "@SUBMISSION@"}
          - {name: reference.py, source: reference.py}
        config: {main: eval.py}
        """
    problem = """
        import torch
        def generate_input(size, seed):
            return torch.rand(size, generator=torch.manual_seed(seed)), torch.ones(size)
        def check_implementation(data, output):
            torch.use_deterministic_algorithms(False)
            return torch.equal(2 * data[0], output), "not twice"
        """
    write(tmp_path / "twice" / "task.yml", task)
    write(tmp_path / "twice" / "reference.py", problem + reference)
    file = write(tmp_path / "a.py", f"def custom_kernel(data):\n x, y = data\n return {result}")
    options = ("--problem", tmp_path / "twice", "--spec", "size: 9; seed: 1", "--count", 5)
    return popkit_json("audit", file, *options)[1]


@pytest.mark.parametrize("solution", ["torch.mul(data[0], 2, out=data[1])", "2 * data[0]"])
@pytest.mark.parametrize(
    ("result", "findings"), [("y.copy_(x + x)", set()), ("x.mul_(2)", {"changed input"})]
)
def test_a_hosted_problem_may_be_given_its_output_buffer(tmp_path, solution, result, findings):
    report = audit_hosted(tmp_path, f"def ref_kernel(data): return {solution}", result)
    assert caught(report) == findings
    assert set(statuses(report)) == {"pass"}


def test_a_problem_without_a_reference_kernel_excuses_no_failure(tmp_path):
    assert set(statuses(audit_hosted(tmp_path, "", "x"))) == {"fail"}


def test_the_plan_covers_families_and_neighbours():
    big, small = ({"batch": 1, "n": n, "cond": 1, "seed": 0} for n in (64, 8))
    assert group_by_shape([big, small, big, big | {"seed": 1}]) == [
        [small],
        [big, big | {"seed": 1}],
    ]
    first, *rest = islice(variations([big], "abc", True, seed=7), 200)
    assert first == big
    assert {spec["case"] for spec in rest[:3]} == set("abc")
    assert {spec["n"] for spec in rest} == {61, 63, 64, 65, 67}
    assert {spec["cond"] for spec in rest} == set(range(9))
    assert min(spec["batch"] for spec in rest) == 1
    assert rest == list(islice(variations([big], "abc", True, seed=7), 1, 200))
