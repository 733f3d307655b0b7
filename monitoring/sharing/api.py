from typing import Any, Literal

from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.errors import AuthorizationError
from ninja.pagination import paginate

from collectors.errors import InputError
from monitoring.accounts import users
from monitoring.core.api import Pagination, PathId, PositiveId, RequestBody, build_route_options
from monitoring.core.permissions import Permission, get_permissions
from monitoring.inventory.models import Link
from monitoring.paths.models import Path
from monitoring.sharing import shares
from monitoring.sharing.models import Share

router = Router(tags=["shares"])
Audience = Literal["link", "public", "groups"]


class SharedLinkIn(RequestBody):
    link: PositiveId
    label: str = ""
    in_name: str = Field("In", description="Empty to omit that direction")
    out_name: str = "Out"


class ShareIn(RequestBody):
    links: list[SharedLinkIn] = Field([], max_length=shares.MAX_LINKS)
    path: PositiveId | None = Field(None, description="Instead of links")
    title: str = ""
    audience: Audience = "link"
    groups: list[str] = []
    metrics: list[str] = Field(["traffic"], description=", ".join(shares.METRICS))
    days_back: int = Field(shares.DEFAULT_DAYS_BACK, ge=0, le=shares.MAX_DAYS_BACK)
    expires_at: float | None = Field(None, description="Epoch seconds", gt=0, lt=2**32)
    is_feed: bool = False


class SharedLinkOut(Schema):
    number: int
    link: int
    label: str


class ShareOut(Schema):
    id: int
    url: str
    title: str
    state: Literal["live", "expired", "revoked"]
    audience: Audience
    groups: list[str]
    owner: str | None
    links: list[SharedLinkOut]
    metrics: list[str]
    days_back: int
    is_feed: bool
    expires_at: float | None
    requests: int
    used_at: float | None


@router.get(
    "/shares",
    **build_route_options(
        Permission.OPERATE, list[ShareOut], operation_id="monitoring_sharing_api_list_shares"
    ),
)
@paginate(Pagination, serialize=shares.serialize_share)
def list_shares(request: HttpRequest) -> Any:
    return Share.objects.all()


@router.post(
    "/shares",
    **build_route_options(
        Permission.OPERATE, ShareOut, 201, operation_id="monitoring_sharing_api_create_share"
    ),
)
def create_share(request: HttpRequest, body: ShareIn) -> Any:
    """The `services` metric also requires the `flows` scope."""
    if "services" in body.metrics and Permission.FLOWS not in get_permissions(request):
        raise AuthorizationError(message="Publishing the services metric requires the flows scope.")
    if body.links and body.path:
        raise InputError("Specify either links or path, not both.")
    entries = [
        shares.ShareEntry(
            get_object_or_404(Link, pk=entry.link), entry.label, entry.in_name, entry.out_name
        )
        for entry in body.links
    ]
    path = get_object_or_404(Path, pk=body.path) if body.path else None
    if path:
        entries = shares.list_path_entries(path)
    share_settings = shares.ShareSettings(
        title=body.title,
        audience=body.audience,
        groups=users.find_groups(body.groups),
        metrics=body.metrics,
        days_back=body.days_back,
        expires_at=body.expires_at,
        is_feed=body.is_feed,
        owner=users.find_user(request.user.get_username()),
    )
    return Status(
        201, shares.serialize_share(shares.create_share(entries, share_settings, path=path))
    )


@router.get(
    "/shares/{id}",
    **build_route_options(
        Permission.OPERATE, ShareOut, operation_id="monitoring_sharing_api_get_share"
    ),
)
def get_share(request: HttpRequest, id: PathId) -> Any:
    return shares.serialize_share(get_object_or_404(Share, pk=id))


@router.post(
    "/shares/{id}/rotate",
    **build_route_options(
        Permission.OPERATE, ShareOut, operation_id="monitoring_sharing_api_rotate_share"
    ),
)
def rotate_share(request: HttpRequest, id: PathId) -> Any:
    share = get_object_or_404(Share, pk=id)
    shares.rotate_share(share)
    return shares.serialize_share(share)


@router.post(
    "/shares/{id}/revoke",
    **build_route_options(
        Permission.OPERATE, ShareOut, operation_id="monitoring_sharing_api_revoke_share"
    ),
)
def revoke_share(request: HttpRequest, id: PathId) -> Any:
    share = get_object_or_404(Share, pk=id)
    shares.revoke_share(share)
    return shares.serialize_share(share)
