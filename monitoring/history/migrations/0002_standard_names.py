"""Renames models and fields."""

from django.db import migrations


class Migration(migrations.Migration):

    dependencies = [
        ('history', '0001_initial'),
    ]

    operations = [
        migrations.RenameModel(
            old_name='Imported',
            new_name='ImportRecord',
        ),
    ]
