"""Renames models and fields."""

from django.db import migrations


class Migration(migrations.Migration):

    dependencies = [
        ('traffic', '0001_initial'),
    ]

    operations = [
        migrations.RenameModel(
            old_name='FollowedDirectory',
            new_name='WatchedDirectory',
        ),
    ]
