import pytest
from django.contrib.auth.models import User
from django.db.models import Q

from monitoring.accounts.models import ApiToken
from monitoring.core.prepared_queries import prepare_query

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def _create_tokens():
    user = User.objects.create(username="100% 'quoted'")
    for index, expires_at in enumerate([None, 10.5, 20]):
        user.api_tokens.create(
            name=f"t{index}", digest=index, scopes=[index], created_at=0, expires_at=expires_at
        )


def build_token_query(username, names, expires_after):
    expiry = Q(expires_at=None) if expires_after is None else Q(expires_at__gt=expires_after + 1)
    tokens = ApiToken.objects.filter(expiry, user__username=username, name__in=names)
    return tokens.order_by("name").values_list("name", "scopes")


def test_prepare_query_any_arguments_equals_the_queryset():
    select_tokens = prepare_query(build_token_query)
    row_counts = set()
    for names in [], ["t1"], ["t2"], ["t2", "t2", "t0", "t1"], [f"t{n}" for n in range(100)]:
        for expires_after in None, 0, 9.5, 30:
            for username in "100% 'quoted'", "other":
                expected = list(build_token_query(username, names, expires_after))
                assert select_tokens(username, names, expires_after) == expected
                row_counts.add(len(expected))
    assert row_counts == {0, 1, 2}


def test_prepare_query_select_related_returns_instances_in_one_query(django_assert_num_queries):
    select_token = prepare_query(
        lambda name: ApiToken.objects.filter(name=name).select_related("user__profile")
    )
    with django_assert_num_queries(1):
        (token,) = select_token("t1")
        assert (token.scopes, token.user.is_active) == ([1], True)
        assert not hasattr(token.user, "profile")
    assert select_token("t1")[0] is not token
