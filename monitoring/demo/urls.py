from django.urls import path

from monitoring.core.permissions import Permission, require_permission
from monitoring.demo import views

urlpatterns = [
    *require_permission(
        Permission.VIEW, path("demo/story/<slug:name>/", views.show_scenario, name="demo-story")
    ),
    *require_permission(
        Permission.ANYONE, path("demo/<slug:token>/", views.login_demo_user, name="demo-sign-in")
    ),
]
