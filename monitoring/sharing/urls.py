from django.urls import path

from monitoring.core.permissions import Permission, require_permission
from monitoring.sharing.views import manage, public

public_urlpatterns = require_permission(
    Permission.ANYONE,
    path("s/<slug:token>/", public.serve_share, name="visit"),
    path("s/<slug:token>/<str:name>", public.serve_share),
    path("shared/", public.show_index, name="shared"),
)
urlpatterns = require_permission(
    Permission.OPERATE,
    path("shares/", manage.list_shares, name="shares"),
    path("shares/new/", manage.edit_share, name="share-new"),
    path("shares/<int:pk>/", manage.show_share, name="share"),
    path("shares/<int:pk>/edit/", manage.edit_share, name="share-edit"),
    path("shares/<int:pk>/delete/", manage.delete_share, name="share-delete"),
    path("shares/<int:pk>/<slug:action>/", manage.apply_action, name="share-act"),
)
