"""A route that skips FastAPI's injection must not skip what its endpoint declares."""

import asyncio
from typing import Annotated

import httpx
import pytest
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response

from tapcast.api.routes.dependencies import DirectRoute, Name, to_json_response


def reject_request():
    raise HTTPException(403)


async def get_plain(request: Request, name: Name) -> Response:
    return to_json_response(name)


async def get_with_dependency(
    request: Request, name: Annotated[str, Depends(lambda: "given")]
) -> Response:
    return to_json_response(name)


async def get_with_query(request: Request, name: Name, limit: int = 0) -> Response:
    return to_json_response(limit)


async def get_with_integer_path(request: Request, name: int) -> Response:
    return to_json_response(name)


def get(endpoint, **options):
    router, app = APIRouter(route_class=DirectRoute), FastAPI()
    router.get("/{name}", **options)(endpoint)
    app.router.routes += router.routes
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
    return asyncio.run(client.get("/7?limit=3"))


@pytest.mark.parametrize(
    ("endpoint", "expected"),
    [
        (get_plain, "7"),
        (get_with_dependency, "given"),
        (get_with_query, 3),
        (get_with_integer_path, 7),
    ],
)
def test_parameters_are_filled_as_declared(endpoint, expected):
    assert get(endpoint).json() == expected


def test_a_dependency_of_the_route_runs():
    assert get(get_plain, dependencies=[Depends(reject_request)]).status_code == 403
