from django.contrib.auth.views import LogoutView
from django.urls import path

from monitoring.accounts.views import auth, users
from monitoring.core.permissions import Permission, require_permission

urlpatterns = [
    *require_permission(
        Permission.ANYONE,
        path("sign-in/", auth.SignInView.as_view(), name="sign-in"),
        path("first-run/<slug:token>/", auth.create_first_administrator, name="first-run"),
    ),
    *require_permission(
        Permission.SIGNED_IN,
        path("sign-out/", LogoutView.as_view(), name="sign-out"),
        path("password/", auth.ChangePasswordView.as_view(), name="password"),
        write_permission=Permission.SIGNED_IN,
    ),
    *require_permission(
        Permission.VIEW,
        path("tokens/", users.list_tokens, name="tokens"),
        path("tokens/<int:pk>/revoke/", users.revoke_token, name="token-revoke"),
        write_permission=Permission.VIEW,
    ),
    *require_permission(
        Permission.ADMINISTER,
        path("people/", users.list_users, name="people"),
        path("people/new/", users.edit_user, name="user-new"),
        path("people/<int:pk>/", users.edit_user, name="user-edit"),
        path("people/<int:pk>/delete/", users.delete_user, name="user-delete"),
        path("groups/new/", users.edit_group, name="group-new"),
        path("groups/<int:pk>/", users.edit_group, name="group-edit"),
        path("groups/<int:pk>/delete/", users.delete_group, name="group-delete"),
        path("audit/", users.show_audit_log, name="audit"),
    ),
]
