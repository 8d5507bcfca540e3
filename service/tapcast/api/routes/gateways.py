"""Routes for gateways' native payloads. An invalid row never fails the whole request."""

from dataclasses import dataclass
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from tapcast.api.openapi import describe_request_body
from tapcast.api.routes.dependencies import (
    BLOCKING,
    get_runtime,
    get_unconditional_author,
    read_body,
    to_json_response,
)
from tapcast.api.schemas import KepwareMessage, LineProtocol, TelegrafMessage
from tapcast.gateways import PARSERS
from tapcast.gateways.points import ParserOptions, Precision
from tapcast.gateways.quality import Scheme
from tapcast.schema.limits import MAX_NAME_LENGTH
from tapcast.schema.suggestions import TagSuggester
from tapcast.schema.times import format_time

router = APIRouter(tags=["Gateways"])

_MAX_LISTED = 100  # rejections or unknown tags per response

Quality = Annotated[Scheme, Query(description="How the source writes quality.")]
Unit = Annotated[Precision | None, Query(description="The unit of the timestamps.")]
Source = Annotated[
    str,
    Query(
        max_length=MAX_NAME_LENGTH,
        description="Names the gateway, for `on_change` inputs. Default: its format and address.",
    ),
]


@dataclass(frozen=True)
class TagRejection:
    index: int
    sensor: str | None
    code: str
    reason: str


@dataclass(frozen=True)
class GatewayReceipt:
    """The result of a write. Counts are of rows, one per sensor and time. Lists are cut at 100."""

    accepted: int
    corrected: int
    duplicates: int
    waiting: int
    collapsed: int
    rejected: list[TagRejection]
    rejections: int
    unknown_tags: list[str]


@dataclass(frozen=True)
class SeenTag:
    tag: str
    aliases: tuple[str, ...]
    source: str
    count: int
    last_seen: str
    near: str | None


@dataclass(frozen=True)
class UnknownTags:
    unknown_tags: list[SeenTag]


@router.put("/v1/gateways/kepware", include_in_schema=False)
@router.post(
    "/v1/gateways/kepware",
    name="kepware",
    response_model=GatewayReceipt,
    openapi_extra=describe_request_body(KepwareMessage),
)
async def write_kepware(
    request: Request, quality: Quality = "auto", precision: Unit = None, source: Source = ""
) -> Response:
    """Write a Kepware IoT Gateway message in the standard template, narrow or wide.

    PUT is also accepted.
    """
    return to_json_response(await _write_payload(request, "kepware", quality, precision, source))


@router.post(
    "/v1/gateways/telegraf",
    name="telegraf",
    response_model=GatewayReceipt,
    openapi_extra=describe_request_body(TelegrafMessage),
)
async def write_telegraf(
    request: Request, quality: Quality = "auto", precision: Unit = None, source: Source = ""
) -> Response:
    """Write Telegraf's JSON, batched or not, or its default line protocol."""
    return to_json_response(await _write_payload(request, "telegraf", quality, precision, source))


@router.post(
    "/api/v2/write",
    name="line_protocol",
    response_model=GatewayReceipt,
    response_description="Stored, except for the rejected values",
    responses={204: {"description": "All stored"}},
    openapi_extra=describe_request_body(LineProtocol, media_type="text/plain"),
)
async def write_line_protocol(
    request: Request, quality: Quality = "auto", precision: Unit = None, source: Source = ""
) -> Response:
    """Write InfluxDB line protocol. `org` and `bucket` are ignored."""
    receipt = await _write_payload(request, "line-protocol", quality, precision, source)
    return to_json_response(receipt) if receipt.rejections else Response(status_code=204)


@router.get(
    "/v1/gateways/unknown-tags",
    name="unknown_tags",
    response_model=UnknownTags,
    dependencies=BLOCKING,
)
def list_unknown_tags(request: Request) -> Response:
    """List tags that this process received and no sensor uses: likely typos, then newest."""
    runtime = get_runtime(request)
    suggestions = TagSuggester(runtime.list_used_tags())
    seen_tags = [
        SeenTag(
            entry.tag,
            entry.aliases,
            entry.source,
            entry.count,
            format_time(entry.last_seen),
            next(
                filter(None, map(suggestions.find_nearest, (entry.tag, *entry.aliases[:3]))), None
            ),
        )
        for entry in runtime.list_unknown_tags()
    ]
    return to_json_response(UnknownTags(sorted(seen_tags, key=lambda entry: entry.near is None)))


async def _write_payload(
    request: Request, gateway: str, quality: Scheme, precision: Precision | None, source: str
) -> GatewayReceipt:
    runtime = get_runtime(request)
    source = source or f"{gateway} at {request.client.host if request.client else 'unknown'}"
    options = ParserOptions(
        runtime.clock(), quality, precision, source, request.app.state.field_cache
    )
    async with read_body(request, lambda body: PARSERS[gateway](body, options)) as points:
        receipt = await runtime.writer.write_tags(source, points, get_unconditional_author(request))
    request.app.state.request_metrics.record_points(gateway, points)
    rejected = [
        (None, rejection) for rejection in points.rejected[:_MAX_LISTED]
    ] + receipt.rejected[:_MAX_LISTED]
    tag_rejections = [
        TagRejection(rejection.index, name, rejection.code, rejection.reason)
        for name, rejection in rejected
    ]
    return GatewayReceipt(
        receipt.accepted,
        receipt.corrected,
        receipt.duplicates,
        receipt.waiting,
        receipt.collapsed,
        sorted(tag_rejections, key=lambda rejection: rejection.index)[:_MAX_LISTED],
        len(points.rejected) + len(receipt.rejected),
        [tag[:MAX_NAME_LENGTH] for tag in islice(receipt.unknown_tags, _MAX_LISTED)],
    )
