"""A case's spec: the keyword arguments of `generate_input`, and their one-line form."""

import re
from typing import Any, TypeAlias

from popkit.task.errors import InputError

Spec: TypeAlias = dict[str, Any]

FAMILY_KEY = "case"
_NOT_SHAPE = ("seed", "cond", FAMILY_KEY)

_PAIR = re.compile(
    r"\s*(?P<key>[A-Za-z_]\w*)\s*:\s*"
    r"(?:(?P<integer>[+-]?\d+)|(?P<word>[A-Za-z_]\w*)|\[(?P<list>\s*\d+(?:\s*,\s*\d+)*\s*)\])\s*",
    re.ASCII,
)


def parse_spec(line: str) -> Spec:
    """Read 'batch: 2; n: 33; case: dense'. Values are integers, words or lists of integers."""
    spec: Spec = {}
    for part in line.strip().removesuffix(";").split(";"):
        pair = _PAIR.fullmatch(part)
        if not pair:
            raise InputError(
                f"cannot read '{part.strip()}' in the spec '{line}': write 'key: value' pairs "
                "joined by ';', with integers or words as values"
            )
        if pair["key"] in spec:
            raise InputError(f"'{pair['key']}' is given twice in the spec '{line}'")
        if pair["integer"]:
            spec[pair["key"]] = int(pair["integer"])
        else:
            spec[pair["key"]] = pair["word"] or [int(item) for item in pair["list"].split(",")]
    return spec


def format_spec(spec: Spec) -> str:
    """The platform's spec line, which `--spec` reads back."""
    return "; ".join(f"{key}: {value}" for key, value in spec.items())


def shape_of(spec: Spec) -> Spec:
    """The keys that set the input's sizes and type, not its values."""
    return {key: value for key, value in spec.items() if key not in _NOT_SHAPE}


def with_secret(spec: Spec, secret: int | None) -> Spec:
    """The spec as the platform's secret run sees it: its seed paired with the secret."""
    if secret is None or "seed" not in spec:
        return spec
    total = spec["seed"] + secret
    return {**spec, "seed": spec["seed"] + total * (total + 1) // 2}
