from django.urls import path

from monitoring.core.permissions import Permission, require_permission
from monitoring.health import views

urlpatterns = require_permission(Permission.VIEW, path("health/", views.show_health, name="health"))
