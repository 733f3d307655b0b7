"""Makes an undefined template variable fail the test, where Django would render nothing."""

from collections.abc import Mapping
from types import NoneType

import pytest
from django.template import Variable, VariableDoesNotExist
from django.template.base import VariableNode
from django.template.context import BaseContext

# `{% if %}` may test for an optional variable or key, or for an attribute of an empty value.
_OPTIONAL_CONTAINERS = (BaseContext, Mapping, str, NoneType)


def enable_strict_templates(monkeypatch):
    resolve_lookup = Variable._resolve_lookup
    render_node = VariableNode.render

    def resolve_attribute_strictly(variable, context):
        try:
            return resolve_lookup(variable, context)
        except VariableDoesNotExist as error:
            name, container = error.params
            if not isinstance(container, _OPTIONAL_CONTAINERS) and not name.isdecimal():
                _fail_lookup(variable, context)
            raise

    def render_node_strictly(node, context):
        """A printed variable must be in the context, unless it has the `default` filter."""
        expression = node.filter_expression
        lookups = getattr(expression.var, "lookups", None)
        has_default = any(function.__name__ == "default" for function, _ in expression.filters)
        if lookups and lookups[0] not in context and not has_default:
            _fail_lookup(expression.var, context)
        return render_node(node, context)

    monkeypatch.setattr(Variable, "_resolve_lookup", resolve_attribute_strictly)
    monkeypatch.setattr(VariableNode, "render", render_node_strictly)


def _fail_lookup(variable, context):
    pytest.fail(f"{variable} is undefined in {context.render_context.template.name}", pytrace=False)
