"""OpenAPI schemas for request bodies, which are parsed without pydantic, and for pages."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]
LineProtocol = Annotated[str, Field(examples=["furnace blast_temp=1180.5 1767225600000000000"])]


class NewItem(BaseModel):
    """A reading or a lab result."""

    model_config = ConfigDict(extra="forbid")

    time: Time | None = None
    id: str | int | None = None
    values: dict[str, float | str | None] = Field(examples=[{"blast_temp": 1180.5}])
    force: bool = Field(False, description="Restore a value that was corrected or withdrawn.")


class KepwareValue(BaseModel):
    """One tag's value `v`, with its quality `q` and time `t`."""

    id: str = Field(examples=["blast_temp"])
    v: float | bool | str | None
    q: bool | int | str = True
    t: int | None = None


class KepwareMessage(BaseModel):
    """What Kepware's IoT Gateway posts."""

    timestamp: int | None = None
    values: list[KepwareValue]


class TelegrafMetric(BaseModel):
    """One of Telegraf's metrics."""

    name: str = ""
    tags: dict[str, str] = {}
    fields: dict[str, float | bool | str] = Field(examples=[{"blast_temp": 1180.5}])
    timestamp: int | None = None


class TelegrafBatch(BaseModel):
    """Telegraf's batch format."""

    metrics: list[TelegrafMetric]


TelegrafMessage = TelegrafBatch | TelegrafMetric


class Page[T](BaseModel):
    """One page of a paginated list."""

    items: list[T]
    next: str | None = Field(description="Pass it as `cursor`; null on the last page.")
