"""A bundle must compute what its sources do. Python itself is the oracle."""

import subprocess
import sys

import pytest

from popkit.kernels.common.source import SourceError
from popkit.tools.bundler.build import build_bundle

# Each entry.py sets RESULT.
PROJECTS = {
    "every import form": {
        "entry.py": "import a\nimport a as b, os\nimport p.q.r\nimport p.q.r as deep\n"
        "from p import q\nfrom p.q.r import (\n    f,\n    f as g,\n)\n"
        "RESULT = a.x, b.x, p.q.r.f(), deep.f(), q.r.f(), f(), g(), p.y, os.sep\n",
        "a.py": "x = 1\n",
        "p/__init__.py": "from p.q.r import f\ny = f() + 1\n",
        "p/q/r.py": "from .. import s\nfrom ..s import z\ndef f():\n    return s.z + z\n",
        "p/s.py": "z = 4\n",
    },
    "clashing names": {
        "entry.py": "import a, b\nN = 0\ndef run(): return N\n"
        "RESULT = run(), a.run(), b.run(), a.C().n, b.C().n, f'{a.N}{b.N:>3}'\n",
        "a.py": "N = 1\ndef run(N=N): return N, [N for _ in 'é'], f'{N}'\nclass C:\n    n = N\n",
        "b.py": "é = 'é'; N = 2\ndef run(): return (lambda: N)(), [N for N in (7,)], f'{N}'\n"
        "class C:\n    N = N\n    n = N + 1\n",
    },
    "a local hides the flat name": {
        "entry.py": "import a\ndef f(scale):\n    return a.scale * scale\nRESULT = f(5)\n",
        "a.py": "scale = 3\n",
    },
    "a module shadows a builtin": {
        "entry.py": "import a\nRESULT = max(1, 2), a.max(1, 2)\n",
        "a.py": "def max(x, y):\n    return 'mine'\n",
    },
    "one name for two packages": {
        "entry.py": "from math import sqrt\nimport a\nRESULT = sqrt(4), a.root\n",
        "a.py": "from cmath import sqrt\nroot = sqrt(-4)\n",
    },
    "an imported value is a snapshot": {
        "entry.py": "import a\nfrom a import count, bump\nbump()\nRESULT = count, a.count\n",
        "a.py": "count = 0\ndef bump():\n    global count\n    count += 1\n",
    },
    "rebinding an import leaves its origin": {
        "entry.py": "from a import x, get\nx = x + 1\nRESULT = x, get()\n",
        "a.py": "x = 1\ndef get(): return x\n",
    },
    "writing to a module": {
        "entry.py": "import a\nfrom a import x\na.x = 2\ndef f():\n    a.x += 3\n"
        "f()\nRESULT = x, a.get()\n",
        "a.py": "x = 1\ndef get(): return x\n",
    },
    "star": {
        "entry.py": "y = 'own'\nfrom a import *\nfrom b import *\nRESULT = x, y, z, math.pi\n",
        "a.py": "__all__ = ['x']\nx = y = 1\n",
        "b.py": "import math\nz = 2\n",
    },
    "order of effects": {
        "entry.py": "import log\nlog.seen.append(1)\nimport a\nlog.seen.append(3)\nimport a\n"
        "RESULT = log.seen\n",
        "log.py": "seen = []\n",
        "a.py": "from log import seen\nseen.append(2)\nif __name__ == '__main__':\n"
        "    import missing\n    seen.append(9)\nseen.append(__name__)\n",
    },
    "imports inside functions and a cycle": {
        "entry.py": "import a\nRESULT = a.f()\n",
        "a.py": "import b\nx = 5\ndef f():\n    import c as b2\n    return b.g() + b2.w\n",
        "b.py": "def g():\n    from a import x\n    return x\n",
        "c.py": "w = 1\n",
    },
    "two modules that trade a name": {
        "entry.py": "import a, b\nRESULT = a.x, b.x\n",
        "a.py": "x = 1\nfrom b import x\n",
        "b.py": "from a import x\nx += 1\n",
    },
    "guarded imports": {
        "entry.py": "from __future__ import annotations\nimport typing\n"
        "if typing.TYPE_CHECKING:\n    from noisy import T\n"
        "try:\n    from a import x\nexcept ImportError:\n    x = None\n"
        "def f(t: T): return x\nRESULT = f(0)\n",
        "a.py": "#!/usr/bin/env python\nfrom __future__ import annotations\nx: Later = 1\n",
        "noisy.py": "raise SystemExit(1)\n",
    },
    "other binding forms": {
        "entry.py": "import a\ne = r = w = i = 0\nRESULT = a.out, e, r, w, i\n",
        "a.py": "try:\n    1 / 0\nexcept Exception as e:\n    out = [str(e)]\n"
        "match [1, 2]:\n    case [i, *r]:\n        out += [i, r, [w := 3 for _ in 'a'], w]\n",
    },
    "text files": {
        "entry.py": "import os\nfrom pathlib import Path\nfrom a import HERE\n"
        "with open(os.path.join(os.path.dirname(__file__), 't.json')) as f:\n    one = f.read()\n"
        "RESULT = one, (HERE / 't.json').read_text(), Path(__file__).with_name('u').open().read()",
        "a.py": "import pathlib\nHERE = pathlib.Path(__file__).resolve().parent\n",
        "t.json": '{"a": "\\n"}',
        "u": "\n\n\n'''\"\"\"\\",
    },
    "saved on Windows": {
        "entry.py": "\ufeffimport a\r\nRESULT = a.s\r\n",
        "a.py": "# coding: latin-1\r\ns = '''é\r\n\r\n\r\n'''\r\n".encode("latin-1"),
    },
}

REFUSED = {
    "module as a value": ("import a\nprint(a)\n", "entry.py:2: the local module `a` is used"),
    "missing member": ("import a\n\na.nope\n", "entry.py:3: a.py has no `nope`"),
    "missing name": ("from a import nope\n", "entry.py:1: a.py has no `nope`"),
    "missing module": ("from .gone import x\n", "entry.py:1: no module `.gone`"),
    "toolkit": ("import popkit.harness\n", "entry.py:1: the runner has no `popkit.harness`"),
    "cycle": (
        "import loop\nlate = 1\n",
        "loop.py:1: import cycle: entry.py -> loop.py -> entry.py",
    ),
    "conditional effect": ("if 0:\n    import loud\n", "entry.py:2: .* always run loud.py:1"),
    "module or None": ("import a\na = None\n", "entry.py:1: `a` names a local module and also"),
    "outside star": ("import a\nfrom math import *\n", "entry.py:2: `import \\*`"),
    "uncertain star": ("x = 1\nfrom maybe import *\n", "entry.py:2: maybe.py may or may not"),
    "early read": (
        "import a\ndef f():\n    import copier\na.x = 2\n",
        "copier.py:1: .* make entry.py:3 a top-level import",
    ),
    "syntax": ("import broken\n", "broken.py:2: "),
    "globals": ("import peek\nx = 2\n", "peek.py:2: `globals` could miss `x`"),
    "computed file": (
        "from pathlib import Path\ndef f(n):\n    return Path(__file__).with_name(n).read_text()\n",
        "entry.py:3: cannot tell which file",
    ),
    "file by path": (
        "from pathlib import Path\nprint([Path(__file__).parent / 'k.cu'])\n",
        "entry.py:2: k.cu will not be on the runner",
    ),
    "include in a string": ("S = '#include \"k.cu\"'\n", "entry.py:1: this string includes k.cu"),
}


def result_of(folder, module):
    code = f"import {module}; print(ascii({module}.RESULT))"
    done = subprocess.run(
        [sys.executable, "-SBc", code], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("files", PROJECTS.values(), ids=PROJECTS)
def test_bundle_computes_what_the_sources_do(files, write, tmp_path_factory):
    root, elsewhere = write(files), tmp_path_factory.mktemp("runner")
    bundle = build_bundle(root / "entry.py", root, "eigh", "B200")
    (elsewhere / "submission.py").write_text(bundle.text, encoding="utf-8")
    assert result_of(elsewhere, "submission") == result_of(root, "entry")


@pytest.mark.parametrize(("entry", "message"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_carried_over_is_refused(entry, message, write):
    root = write(
        {
            "entry.py": entry,
            "a.py": "x = 1\n",
            "loop.py": "from entry import late\n",
            "loud.py": "print()\n",
            "broken.py": "\ndef (\n",
            "peek.py": "x = 1\ny = globals()['x']\n",
            "maybe.py": "if 0:\n    x = 2\n",
            "copier.py": "from a import x\n",
            "k.cu": "",
        }
    )
    with pytest.raises(SourceError, match=message):
        build_bundle(root / "entry.py", root, "eigh", "B200")


def test_names_and_comments_stay_as_written_without_a_clash(write):
    helper = "def scale(x):  # doubles\n    return torch.mul(x, 2)\n"
    root = write(
        {
            "entry.py": "#!POPCORN gpu T4\nimport torch\nimport helper\nfrom task import input_t\n"
            "custom_kernel = helper.scale\n",
            "helper.py": f"import torch\n{helper}",
            "task.py": "a local copy, which the platform replaces",
        }
    )
    text = build_bundle(root / "entry.py", root, "eigh", "B200").text
    assert helper in text
    assert text.endswith("from task import input_t\ncustom_kernel = scale\n")
    assert (text.count("import torch"), text.count("#!POPCORN gpu")) == (1, 1)
