"""Options shared by the commands that call a running service."""

from typing import Annotated

from typer import Option

Url = Annotated[
    str | None,
    Option(
        help="The service. Default: TAPCAST_URL, or http://127.0.0.1:8000. "
        "Its token is read from TAPCAST_TOKEN."
    ),
]
