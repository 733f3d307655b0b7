from typing import Any

from django.contrib.auth.models import Group, User
from django.db import models
from django.db.models import F
from django.db.models.signals import post_save
from django.dispatch import receiver

from monitoring.inventory.models import Binding, Link


class Share(models.Model):
    class Audience(models.TextChoices):
        LINK = "link", "Whoever has the secret link"
        PUBLIC = "public", "Everyone, listed on the public index"
        GROUPS = "groups", "The chosen groups, once signed in"

    token = models.CharField(max_length=64, unique=True)
    title = models.CharField(max_length=200)
    audience = models.CharField(max_length=8, choices=Audience)
    groups = models.ManyToManyField(Group, related_name="shares")
    owner = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    metrics = models.JSONField()
    days_back = models.PositiveIntegerField()  # before `created_at`
    is_feed = models.BooleanField()
    is_path = models.BooleanField()
    # Null if the path was deleted, or was shared before this field existed.
    path = models.ForeignKey("paths.Path", models.SET_NULL, null=True, related_name="+")
    created_at = models.FloatField()
    expires_at = models.FloatField(null=True)
    revoked_at = models.FloatField(null=True)
    revision = models.PositiveIntegerField(default=0)  # part of the render cache's key
    last_number = models.PositiveIntegerField(default=0)  # the highest link number ever used
    requests = models.BigIntegerField(default=0)
    used_at = models.FloatField(null=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.title


class SharedLink(models.Model):
    share = models.ForeignKey(Share, models.CASCADE, related_name="links")
    number = models.PositiveSmallIntegerField()  # in its URLs
    link = models.ForeignKey(Link, models.CASCADE, related_name="+")
    label = models.CharField(max_length=100)
    # A direction with an empty name is not published.
    in_name = models.CharField(max_length=60)
    out_name = models.CharField(max_length=60)
    confirmed_at = models.FloatField()  # when an operator last confirmed its ports

    class Meta:
        ordering = ["number"]

    def __str__(self) -> str:
        return self.label

    @property
    def direction_names(self) -> dict[str, str]:
        """The public name of each published direction, "in" or "out"."""
        names = {"in": self.in_name, "out": self.out_name}
        return {direction: name for direction, name in names.items() if name}


@receiver(post_save, sender=Binding)
def _invalidate_render_cache(instance: Binding, **_: Any) -> None:
    Share.objects.filter(links__link=instance.link_id).update(revision=F("revision") + 1)
