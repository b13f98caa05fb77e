"""The wheel, built through the source distribution, holds everything and works by itself."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_wheel_works_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    junk = shutil.ignore_patterns("__pycache__", "*.egg-info")
    shutil.copytree(ROOT / "src", source / "src", symlinks=True, ignore=junk)
    linked = [link.name for link in (ROOT / "src/popkit").iterdir() if link.is_symlink()]
    for name in (*linked, "pyproject.toml", "README.md"):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, ignore=junk)
        else:
            shutil.copy(ROOT / name, source / name)
    expected = {
        str(Path("popkit", file.relative_to(source)))
        for name in linked
        for file in (source / name, *(source / name).rglob("*"))
        if file.is_file()
    }
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
        assert expected <= set(wheel.namelist())
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["popkit"]
    shutil.rmtree(source)
    (tmp_path / "a.py").write_text(
        "#!POPCORN leaderboard eigh\n"
        "from reference import ref_kernel as custom_kernel\n"
        f"assert custom_kernel.__code__.co_filename.startswith({str(site)!r})\n"
    )
    command = [sys.executable, "-m", "popkit", "test", "a.py", "--case", "0"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
