OUT_OF_MEMORY = (
    "The query exceeded its memory limit. Shorten the range, narrow the filter, or group by fewer "
    "fields."
)


class FlowError(ValueError):
    """A flow request is invalid or has failed. The message is one line, for the user."""


class LimitError(FlowError):
    """A query exceeded its time or memory limit."""


class MalformedError(Exception):
    """A datagram violates its protocol. The message is a short reason."""
