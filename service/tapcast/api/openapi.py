"""Completes the OpenAPI document. Bodies are read raw, so FastAPI cannot see their schemas."""

from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter

from tapcast.api.access import get_required_role
from tapcast.api.examples import BODIES
from tapcast.api.problems import MEDIA_TYPE, ProblemDetails
from tapcast.schema.limits import MAX_AUTHOR_LENGTHS

_SCHEMA_PREFIX = "#/components/schemas/"
_BODY_SCHEMAS_KEY = "x-body"
_PROBLEMS = {
    "4XX": "The request cannot be used; `detail` says why",
    "503": "Retry the request after `Retry-After` seconds",
}
_READ_ONLY_SUFFIXES = ("/predict", "/check")
_AUTHOR_PARAMETERS = [
    {
        "name": key,
        "in": "query",
        "description": f"{meaning}, for the audit record.",
        "schema": {"type": "string", "maxLength": MAX_AUTHOR_LENGTHS[key]},
    }
    for key, meaning in {"by": "Who asks", "note": "Why"}.items()
]
_IF_MATCH_PARAMETER = {
    "name": "if_match",
    "in": "query",
    "description": "The `etag` of the sensor, challenger or lab result as it was read, or "
    "several with commas. The response is 409 if any has changed.",
    "schema": {"type": "string"},
}
_CONDITIONAL_PREFIXES = ("/v1/sensors/", "/v1/alarms/")


def describe_request_body(
    body: Any, media_type: str = "application/json", **extra_fields: Any
) -> dict[str, Any]:
    """Return a route's `openapi_extra` for a request body of type `body`."""
    schema = TypeAdapter(body).json_schema(ref_template=_SCHEMA_PREFIX + "{model}Body")
    definitions = {
        f"{name}Body": definition for name, definition in schema.pop("$defs", {}).items()
    }
    return {
        "requestBody": {
            "required": True,
            "content": {media_type: {"schema": schema, **extra_fields}},
        },
        _BODY_SCHEMAS_KEY: definitions,
    }


def complete_openapi(app: FastAPI) -> None:
    generate_document = app.openapi

    def get_document() -> dict[str, Any]:
        document = generate_document()  # cached by FastAPI, so it is completed only once
        if "securitySchemes" not in document["components"]:
            _complete_document(document)
        return document

    app.openapi = get_document  # type: ignore[method-assign]


def _complete_document(document: dict[str, Any]) -> None:
    schemas = document["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    schemas["ProblemDetails"] = ProblemDetails.model_json_schema()
    content = {MEDIA_TYPE: {"schema": {"$ref": _SCHEMA_PREFIX + "ProblemDetails"}}}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            schemas.update(operation.pop(_BODY_SCHEMAS_KEY, {}))
            if "requestBody" in operation and path in BODIES:
                for body in operation["requestBody"]["content"].values():
                    body["example"] = BODIES[path]
            operation["responses"].pop("422", None)
            for status, description in _PROBLEMS.items():
                operation["responses"][status] = {"description": description, "content": content}
            if method != "get" and not path.endswith(_READ_ONLY_SUFFIXES):
                operation["parameters"] = [*operation.get("parameters", ()), *_AUTHOR_PARAMETERS]
                if path.startswith(_CONDITIONAL_PREFIXES):
                    operation["parameters"].append(_IF_MATCH_PARAMETER)
            if role := get_required_role(method.upper(), path):
                operation["security"] = [{"token": []}, {}]
                operation["description"] += f"\n\nToken, if any is set: {role.name.lower()}."
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
