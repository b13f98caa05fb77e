"""Boards from GPU MODE's reference-kernels: one problem folder, or a whole checkout."""

from dataclasses import dataclass
from pathlib import Path

from popkit.task.board import RANKINGS, Board, Evaluator, Timeouts
from popkit.task.document import Field, read_document
from popkit.task.errors import InputError, suggest

TASK_FILE = "task.yml"


@dataclass(frozen=True)
class Listing:
    """A problem folder, with the name and the cards that a competition gives it."""

    name: str
    folder: Path
    gpus: tuple[str, ...] = ()


def list_problems(path: Path) -> list[Listing]:
    """The problem at `path`, or every problem of the checkout there."""
    path = path.resolve()
    if not path.is_dir():
        raise InputError(f"{path} is not a folder")
    if (path / TASK_FILE).is_file():
        listed = _listed(path.parent.parent).get(path)
        return [listed or Listing(path.name.removesuffix("_py"), path)]
    root = path / "problems" if (path / "problems").is_dir() else path
    listed_here = _listed(root) or _listed(root.parent)
    folders = sorted(
        file.parent for depth in ("*", "*/*") for file in root.glob(f"{depth}/{TASK_FILE}")
    )
    if not folders:
        raise InputError(
            f"{path} is neither a problem folder (no {TASK_FILE}) nor a checkout of "
            "gpu-mode/reference-kernels"
        )
    return [listed_here.get(f, Listing(f.relative_to(root).as_posix(), f)) for f in folders]


def find_problem(path: Path, name: str | None) -> Board:
    """The board in the folder `path`, or the one called `name` in the checkout there."""
    listings = {listing.name: listing for listing in list_problems(path)}
    if (path / TASK_FILE).is_file():
        return load_problem(*listings.values())
    if name is None:
        raise InputError(f"{path} holds many problems: name one with --leaderboard")
    if name not in listings:
        raise InputError(f"no board '{name}' in {path}; {suggest(name, listings)}")
    return load_problem(listings[name])


def load_problem(listing: Listing) -> Board:
    """Read a task.yml. Unknown keys pass, because the platform adds new ones."""
    document = read_document(listing.folder / TASK_FILE)
    fields = document.mapping(required=("files", "config"))
    gpus = listing.gpus or _names(fields.get("gpus"))
    nvidia = [gpu for gpu in gpus if not gpu.startswith("MI")]
    unsupported = ""
    if "lang" in fields and fields["lang"].text() != "py":
        unsupported = "is not a Python problem"
    elif "multi_gpu" in fields and fields["multi_gpu"].boolean():
        unsupported = "needs several GPUs"
    elif gpus and not nvidia:
        unsupported = f"needs an AMD card ({', '.join(gpus)})"
    main = fields["config"].mapping().get("main")
    starter = listing.folder / "submission.py"
    evaluator = Evaluator(
        folder=listing.folder,
        main=main.text() if main else "eval.py",
        files=dict(map(_staged_file, fields["files"].sequence())),
        starter=starter if starter.is_file() else None,
        gpus=gpus,
        unsupported=unsupported,
    )
    timeouts = {
        stage: fields[f"{stage}_timeout"].integer()
        for stage in ("test", "benchmark", "ranked")
        if f"{stage}_timeout" in fields
    }
    description = fields["description"].text() if "description" in fields else ""
    return Board(
        name=listing.name,
        origin=document.file,
        gpu=next(iter([*nvidia, *gpus]), Board.gpu),
        description=description.strip().partition("\n")[0],
        ranking_by=fields["ranking_by"].choice(RANKINGS) if "ranking_by" in fields else "last",
        tests=fields["tests"].specs() if "tests" in fields else (),
        benchmarks=fields["benchmarks"].specs() if "benchmarks" in fields else (),
        timeouts=Timeouts(**timeouts),
        evaluator=evaluator,
        baseline=evaluator.starter,
    )


def _staged_file(item: Field) -> tuple[str, Path | None]:
    fields = item.mapping(required=("name", "source"))
    name = fields["name"].text()
    if Path(name).name != name:
        raise fields["name"].error("expected a file name without a folder")
    source = fields["source"]
    return name, None if source.text() == "@SUBMISSION@" else source.existing_path()


def _names(field: Field | None) -> tuple[str, ...]:
    return tuple(item.text() for item in field.sequence()) if field else ()


def _listed(root: Path) -> dict[Path, Listing]:
    """What the competition files in a checkout's problems/ folder say of each problem."""
    if root.name != "problems":
        return {}
    listings = {}
    for file in sorted(root.glob("*.yaml")):
        problems = read_document(file).mapping().get("problems")
        for item in problems.sequence() if problems else ():
            fields = item.mapping(required=("name", "directory"))
            folder = fields["directory"].path()
            listings[folder] = Listing(fields["name"].text(), folder, _names(fields.get("gpus")))
    return listings
