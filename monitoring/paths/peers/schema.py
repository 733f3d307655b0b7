"""The feed format between sites. The field names are its JSON keys; see docs/sharing.md."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, IPvAnyAddress

FORMAT = "peakhold-feed/1"
MAX_RANGE_S = 6 * 3600  # of one request
MAX_FEED_BYTES = 4 << 20

Rate = Annotated[float, Field(ge=0, le=1e15)]
Timestamp = Annotated[float, Field(ge=0, le=1e11)]
Rates = Annotated[list[Rate | None], Field(max_length=MAX_RANGE_S // 20)]
Addresses = Annotated[list[IPvAnyAddress], Field(max_length=1000)]


class CapacitySpan(BaseModel):
    start: Timestamp = Field(alias="from")
    end: Timestamp = Field(alias="to")
    bps: Rate


class FeedLink(BaseModel):
    number: Annotated[int, Field(ge=0, le=32_767)]
    label: Annotated[str, Field(max_length=100)]
    interval_s: Annotated[int, Field(ge=1, le=3600)]
    capacity_bps: Rate | None  # when the feed was requested
    # Over the requested range. Older releases do not send it.
    capacity: Annotated[list[CapacitySpan] | None, Field(max_length=MAX_RANGE_S // 10)] = None
    addresses: Addresses
    far_addresses: Addresses
    in_bps: Rates | None
    out_bps: Rates | None


class Feed(BaseModel):
    format: Literal["peakhold-feed/1"]
    since: float
    start: int
    step: Literal[20]
    links: Annotated[list[FeedLink], Field(max_length=100)]
