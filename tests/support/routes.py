from django.urls import URLResolver, get_resolver


def list_routes(patterns=None, prefix=""):
    """Yields every route of the URL configuration, like `links/<int:pk>/`."""
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + str(pattern.pattern)
        if isinstance(pattern, URLResolver):
            yield from list_routes(pattern.url_patterns, route)
        else:
            yield route
