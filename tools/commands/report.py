"""`popkit report`."""

from pathlib import Path

import click

from popkit.task.errors import InputError
from popkit.task.files import write_atomically
from popkit.tools.options import json_option, leaderboard_option
from popkit.tools.output import console, safe, write_json
from popkit.tools.records import matching_records
from popkit.tools.report_page import OPENING, report_page


@click.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
@leaderboard_option
@click.option(
    "-o",
    "--output",
    metavar="PATH",
    type=click.Path(dir_okay=False, path_type=Path),
    default="popkit-report.html",
    show_default=True,
    help="The page to write.",
)
@json_option
def command(
    file: Path | None, leaderboard: str | None, output: Path, json_path: str | None
) -> None:
    """Write the recorded runs, or those of FILE, as one HTML page with plots."""
    if not output.parent.is_dir():
        raise InputError(f"the folder {output.parent} does not exist")
    if output.is_file() and not OPENING.encode().startswith(output.read_bytes()[: len(OPENING)]):
        raise InputError(f"{output} exists and is not a popkit report; it is kept")
    records = matching_records(file, leaderboard)
    if not records:
        raise InputError("no such runs are recorded; `popkit bench` makes some")
    write_atomically(output, report_page(records))
    console(json_path).print(safe(f"Wrote {output}; runs in it: {len(records)}."))
    write_json(json_path, {"report": output, "runs": len(records)})
