"""A link's chart over HTTP, compared with `rrdtool graph` on the same file."""
