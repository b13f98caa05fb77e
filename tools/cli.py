"""The `popkit` command. A command's module is imported only when that command runs."""

import functools
import importlib
import io
import signal
import sys
from typing import Any

import click

from popkit import __version__

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130

# In the order of `--help`. The command is `command` in popkit.tools.commands.<name>.
COMMANDS = {
    "test": "Check a submission against the board's tests.",
    "bench": "Time submissions, score them and compare them.",
    "profile": "Show the kernels inside custom_kernel and the gaps between.",
    "bundle": "Make a project's sources into one file to upload.",
    "lint": "Tell whether the platform would accept a file.",
    "audit": "Sweep for wrong results, and catch a faked time.",
    "submit": "Upload a file through the official popcorn command.",
    "new": "Start a project that bundles and passes.",
    "doctor": "Compare this machine with the hosted runner.",
    "boards": "List the boards, or one board's cases.",
    "history": "List recorded runs and show regressions.",
    "report": "Write the recorded runs as one HTML page.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(
            f"popkit.tools.commands.{cmd_name}"
        ).command
        command.name, command.short_help = cmd_name, COMMANDS[cmd_name]
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        from popkit.task.errors import InputError

        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        # `timeout` and a closed terminal then clean up as Ctrl-C does.
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                ctx.call_on_close(functools.partial(signal.signal, number, signal.SIG_DFL))
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(EXIT_INTERRUPTED)
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            from popkit.tools.output import printable

            click.echo(f"Error: {printable(error)}", err=True)
            ctx.exit(EXIT_BAD_INPUT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="popkit")
def main() -> None:
    """Test, time and bundle submissions to GPU MODE's kernel leaderboards.

    Exit status: 0 for a pass, 1 for a failed submission, 2 for bad usage or input.
    """
