"""Renames models and fields, and hands over the tables of models that move to other apps."""

from django.db import migrations


class Migration(migrations.Migration):

    dependencies = [
        ('sharing', '0003_share_path'),
    ]

    operations = [
        migrations.AlterModelTable(
            name='profile',
            table='accounts_profile',
        ),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.DeleteModel(
                    name='Profile',
                ),
            ],
        ),
        migrations.AlterModelTable(
            name='apitoken',
            table='accounts_apitoken',
        ),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.DeleteModel(
                    name='ApiToken',
                ),
            ],
        ),
    ]
