from django.contrib.auth.models import User
from django.db import models


class Role(models.TextChoices):
    PROJECT = "project", "Project user: only their groups' shares"
    VIEWER = "viewer", "Viewer: every link, device and path"
    OPERATOR = "operator", "Operator: also changes them, and publishes shares"
    ADMINISTRATOR = "administrator", "Administrator: also manages users and peers"


class Profile(models.Model):
    """A user without one is a project user. `is_superuser` makes an administrator."""

    user = models.OneToOneField(User, models.CASCADE, related_name="profile")
    role = models.CharField(max_length=16, choices=Role, default=Role.PROJECT)
    sees_flows = models.BooleanField(default=False)

    def __str__(self) -> str:
        return self.role


class ApiToken(models.Model):
    user = models.ForeignKey(User, models.CASCADE, related_name="api_tokens")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True)
    scopes = models.JSONField()
    created_at = models.FloatField()
    expires_at = models.FloatField(null=True)
    used_at = models.FloatField(null=True)

    def __str__(self) -> str:
        return self.name
