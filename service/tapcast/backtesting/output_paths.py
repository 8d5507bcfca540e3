"""Validation of a command's output paths."""

from pathlib import Path

from tapcast.errors import BadInputError


def check_output_paths(input_paths: list[Path], outputs: dict[str, Path | None]) -> None:
    """Raise BadInputError if an output path is an input, a duplicate, or in no directory."""
    used_paths = {path.resolve() for path in input_paths}
    for flag, path in outputs.items():
        if path is None:
            continue
        if path.resolve() in used_paths:
            raise BadInputError(f"{flag}: {path} is already named in this command")
        if path.is_dir() or not path.parent.is_dir():
            raise BadInputError(f"{flag}: {path} is not a file in an existing directory")
        used_paths.add(path.resolve())
