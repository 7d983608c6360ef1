"""`pattern=`: a template of a file's path that says which parts name its episode, its key and its step."""

import re
from decimal import Decimal
from typing import NamedTuple

NUMBER = r"\d+(?:\.\d+)?"
_FIELD = re.compile(r"(\{[^{}]*\}|\*)")
_ROLES = ("episode", "key", "step")

Step = tuple[Decimal, ...]


class Place(NamedTuple):
    """Where a file belongs. `key` is empty if the path names none."""

    episode: tuple[str, ...]
    key: str
    step: Step


def step_of(text: str) -> Step:
    """The numbers of a counter or a time stamp, which sort as the steps do."""
    return tuple(map(Decimal, re.findall(NUMBER, text)))


class PathPattern:
    """A template such as "{episode}/{key}_{step}.png", for paths below the dataset's folder."""

    def __init__(self, template: object) -> None:
        if not isinstance(template, str):
            raise TypeError(f"pattern is a template such as '{{episode}}/{{key}}_{{step}}.png', got {template!r}")
        self.template = template
        self._roles: list[str] = []
        shortest = longest = ""
        for position, piece in enumerate(_FIELD.split(template.removeprefix("./"))):
            if position % 2 == 0:
                expression = re.escape(piece)
            elif piece == "*":
                expression = "[^/]*"
            else:
                expression = self._add_field(piece)
            longest += expression
            shortest += {"([^/]+)": "([^/]+?)", "[^/]*": "[^/]*?"}.get(expression, expression)
        self._shortest = re.compile(shortest)
        self._longest = re.compile(longest)

    def _add_field(self, field: str) -> str:
        role, _, kind = field[1:-1].partition(":")
        if role not in _ROLES or not re.fullmatch(r"(\d*d)?", kind):
            fields = "{episode}, {key} and {step}, each perhaps with :d for digits only"
            raise ValueError(f"pattern={self.template!r} has the field {field}; the fields are {fields}")
        self._roles.append(role)
        if kind:
            return r"(?<!\d)(\d+)(?!\d)"
        return rf"(?<!\d)({NUMBER})(?!\d)" if role == "step" else "([^/]+)"

    def place(self, path: str) -> Place | None:
        """None if the path does not fit. A path that fits in two ways is an error."""
        first = self._shortest.fullmatch(path)
        last = self._longest.fullmatch(path)
        if first is None or last is None:
            return None
        if first.groups() != last.groups():
            raise ValueError(
                f"pattern={self.template!r} splits {path!r} as {first.groups()} or as {last.groups()}; "
                "write out more of the name, or mark a number as in {episode:d}"
            )
        texts: dict[str, list[str]] = {role: [] for role in _ROLES}
        for role, text in zip(self._roles, first.groups(), strict=True):
            texts[role].append(text)
        return Place(tuple(texts["episode"]), ".".join(texts["key"]), step_of(" ".join(texts["step"])))
