"""A child process that leaves nothing behind: no descendant, and no build lock."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from select import select

from popkit.harness.locks import open_locks, process_folders, remove_build_locks, remove_stale_locks
from popkit.harness.stage import cutlass_environment

# The platform keeps as much of a stage's output.
OUTPUT_LIMIT = 16_384

# Waits for the end of its input, which comes even if popkit is killed outright.
_WATCHDOG = 'read _; kill -TERM "-$1"; sleep 1; kill -KILL "-$1"'


class Child:
    """A command in a session of its own. It answers in lines, on the pipe named by $POPCORN_FD."""

    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        env: Mapping[str, str],
        log_name: str = "output.log",
    ) -> None:
        remove_stale_locks()
        log = folder / log_name
        self._answers, answer_end = os.pipe()
        self._unread = b""
        try:
            with log.open("wb") as output:
                self._process = subprocess.Popen(
                    command,
                    cwd=folder,
                    env={**_inherited_environment(), **env, "POPCORN_FD": str(answer_end)},
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    pass_fds=[answer_end],
                    start_new_session=True,
                    bufsize=0,
                )
        finally:
            os.close(answer_end)
        self._log = log.open("rb")
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "watchdog", str(self._process.pid)],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def write(self, line: str) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # the next read reports the death
            self._process.stdin.write(line.encode() + b"\n")

    def read(self, timeout: float) -> str | None:
        """The next answer; None once the process has ended. Raises TimeoutError."""
        deadline = time.monotonic() + timeout
        while b"\n" not in self._unread:
            # A descendant may hold the pipe open, so the end of the pipe is not enough to go by.
            ended = self._process.poll() is not None
            if select([self._answers], [], [], 0 if ended else 0.05)[0]:
                if data := os.read(self._answers, 1 << 16):
                    self._unread += data
                    continue
                ended = self.wait(0.05)
            if ended:
                return None
            if time.monotonic() > deadline:
                raise TimeoutError
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode(errors="replace")

    def wait(self, timeout: float) -> bool:
        """End the process's input, and tell whether it has exited within `timeout`."""
        assert self._process.stdin
        self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)
        return self._process.returncode is not None

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    @property
    def status(self) -> int | None:
        return self._process.returncode

    def ending(self) -> str:
        """How the process ended, in words."""
        code = self.status
        if code is None or code >= 0:
            return f"the process exited with status {code}"
        hint = "; the system does that when memory runs out" if -code == signal.SIGKILL else ""
        return f"the process was ended by signal {-code} ({signal.strsignal(-code)}){hint}"

    def output(self) -> str:
        """What was printed since the last call; its start and end, if it is long."""
        half = OUTPUT_LIMIT // 2
        text = self._log.read(half)
        position, size = self._log.tell(), os.fstat(self._log.fileno()).st_size
        if size - position > half:
            text += f"\n[{size - position - half} bytes left out]\n".encode()
            self._log.seek(size - half)
        return (text + self._log.read(half)).decode(errors="replace")

    def members(self) -> list[int]:
        """The live processes of the child's session, and their descendants wherever they went."""
        parents, found = {}, []
        for entry in process_folders():
            with suppress(OSError):
                stat = (entry / "stat").read_bytes().rpartition(b")")[2].split()
                state, parent, _, session = stat[:4]
                if state == b"Z":
                    continue
                if int(session) == self._process.pid:
                    found.append(int(entry.name))
                else:
                    parents[int(entry.name)] = int(parent)
        for member in found:
            found += [pid for pid, parent in parents.items() if parent == member]
        return found

    def close(self) -> None:
        killed: set[int] = set()
        locks: set[Path] = set()
        while fresh := set(self.members()) - killed:
            locks |= {path for pid in fresh for path in open_locks(Path(f"/proc/{pid}"))}
            for pid in fresh:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            killed |= fresh
        for process in (self._watchdog, self._process):
            process.kill()
            process.wait()
            assert process.stdin
            process.stdin.close()
        remove_build_locks(locks)
        os.close(self._answers)
        self._log.close()


def _inherited_environment() -> dict[str, str]:
    """Ours, made to work from another folder and with this Python's own programs (ninja)."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("POPCORN_")}
    env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    for name in ("PYTHONPATH", "POPKIT_CACHE", "TORCH_EXTENSIONS_DIR"):
        if env.get(name):
            paths = env[name].split(os.pathsep)
            env[name] = os.pathsep.join(str(Path(path).absolute()) for path in paths)
    return env | cutlass_environment() | {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
