"""Read and validate the configuration file of `tapcast connect`."""

from importlib.util import find_spec
from pathlib import Path

from pydantic import ValidationError

from tapcast.connectors.config import Config, format_install_command
from tapcast.errors import BadInputError
from tapcast.schema.spec import format_validation_error
from tapcast.schema.toml_file import read_toml
lazy from tapcast.connectors.opcua.nodes import check_node_ids

_LIBRARIES = {"opcua": "asyncua", "sql": "sqlalchemy"}  # by table, which is also the extra's name


def read_config(path: Path) -> Config:
    document = read_toml(path)
    for table, library in _LIBRARIES.items():
        if isinstance(document.get(table), dict):
            raise BadInputError(f"{path}: write [[{table}]], in double brackets")
        if table in document and find_spec(library) is None:
            raise BadInputError(f"[[{table}]] needs {library}: run {format_install_command(table)}")
    try:
        config = Config.model_validate(document, context={"directory": path.parent})
    except ValidationError as error:
        raise BadInputError(
            f"{path}: {format_validation_error(error).removeprefix('spec: ')}"
        ) from None
    if not config.opcua and not config.sql:
        raise BadInputError(f"{path}: it has no [[opcua]] or [[sql]] table")
    if config.opcua:
        check_node_ids(config.opcua)
    return config
