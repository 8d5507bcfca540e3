"""Serves the operator's pages and their files."""

import functools
import hashlib
import mimetypes
from collections.abc import Callable

from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.staticfiles import NotModifiedResponse, StaticFiles

from tapcast.web.assets import (
    STATIC,
    build_catalogue_script,
    compute_plotly_style_hashes,
    get_template_environment,
    read_plotly_script,
)


class _Site:
    def __init__(self) -> None:
        mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain
        self.files = StaticFiles(directory=STATIC)
        script = read_plotly_script()
        self.plotly = script.encode()
        self.catalogue = build_catalogue_script()
        self.plotly_name = f"plotly-{_hash_content(self.plotly)}.js"
        self.headers = {
            "Cache-Control": "private, no-cache",
            "Content-Security-Policy": (
                "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self'; "
                f"style-src 'self' {compute_plotly_style_hashes(script)}; "
                "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
            ),
            "Referrer-Policy": "same-origin",
        }

    def respond_with_etag(self, request: Request, content: str, media_type: str) -> Response:
        """Return `content`, or a 304 response if `request` has its ETag."""
        headers = self.headers | {"ETag": f'"{_hash_content(content.encode())}"'}
        response = Response(content, headers=headers, media_type=media_type)
        unchanged = self.files.is_not_modified(response.headers, request.headers)
        return NotModifiedResponse(response.headers) if unchanged else response


def _hash_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def create_page_routes() -> list[APIRoute]:
    get_site = functools.cache(_Site)  # lazy, so a server that shows no page loads nothing

    def render_page(template: str, root: str, request: Request) -> Response:
        site = get_site()
        html = (
            get_template_environment()
            .get_template(template)
            .render(root=root, plotly=site.plotly_name)
        )
        return site.respond_with_etag(request, html, "text/html")

    async def serve_static_file(request: Request, name: str) -> Response:
        site = await run_in_threadpool(get_site)
        if name == site.plotly_name:
            headers = site.headers | {"Cache-Control": "private, max-age=31536000, immutable"}
            return Response(site.plotly, headers=headers, media_type="text/javascript")
        if name == "js/catalogue.js":
            return site.respond_with_etag(request, site.catalogue, "text/javascript")
        response = await site.files.get_response(name, request.scope)
        response.headers.update(site.headers)
        return response

    # Links are relative, so that a proxy may serve the site under any prefix.
    endpoints: dict[str, Callable[..., object]] = {
        "/": functools.partial(render_page, "overview.html", "./"),
        "/sensors/{name}": functools.partial(render_page, "operator.html", "../"),
        "/sensors/{name}/reports": functools.partial(render_page, "shifts.html", "../../"),
        "/sensors/{name}/engineer": functools.partial(render_page, "engineer.html", "../../"),
        "/static/{name:path}": serve_static_file,
    }
    routes = [
        APIRoute(path, endpoint, include_in_schema=False) for path, endpoint in endpoints.items()
    ]
    for route in routes:  # only these, to keep compression overhead off the API
        route.app = GZipMiddleware(route.app, compresslevel=6)
    return routes
