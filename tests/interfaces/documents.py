"""The keys of a JSON document, as pins."""

from collections import defaultdict


def list_json_keys(document):
    """Returns the keys of each object by its dotted path. The elements of a list are merged."""
    keys_by_path = defaultdict(set)

    def collect_keys(value, path):
        if isinstance(value, list):
            for element in value:
                collect_keys(element, path)
        elif isinstance(value, dict):
            keys_by_path[path].update(value)
            for key, child in value.items():
                collect_keys(child, f"{path}.{'*' if path == '$.series' else key}")

    collect_keys(document, "$")
    return keys_by_path
