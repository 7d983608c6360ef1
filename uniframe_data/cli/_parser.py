"""What makes the help and the errors of all commands read alike."""

import argparse
import json
import re
from typing import Any, NoReturn

from ._printing import error_line


class Parser(argparse.ArgumentParser):
    """Reports a wrong argument in one line, as every other error is reported."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\d")  # So that steps such as -3: are not taken for a flag.

    def error(self, message: str) -> NoReturn:
        self.exit(2, error_line(f"{message}; see `{self.prog} --help`") + "\n")


def add_command(commands: Any, name: str, summary: str, details: str = "", **options: Any) -> argparse.ArgumentParser:
    """The summary stands in the list of commands, and begins the command's own help."""
    description = f"{summary[0].upper()}{summary[1:]}. {details}".strip()
    return commands.add_parser(name, help=summary, description=description, **options)


class BadValue(argparse.ArgumentTypeError, ValueError):
    """Text that is not what a flag takes. argparse shows the message, and so does `main` if it is raised later."""

    def __init__(self, expected: str, text: str) -> None:
        super().__init__(f"expected {expected}, got {text!r}")


def whole_number(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise BadValue("a whole number", text) from None


def json_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise BadValue("JSON", text) from None
