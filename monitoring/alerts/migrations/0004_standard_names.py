"""Renames models and fields, and hands over the tables of models that move to other apps."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('alerts', '0003_convert_format_1_rows'),
    ]

    operations = [
        migrations.RenameModel(
            old_name='Notice',
            new_name='Notification',
        ),
        migrations.AlterField(
            model_name='channel',
            name='sealed_url',
            field=models.TextField(db_column='sealed_url'),
        ),
        migrations.RenameField(
            model_name='channel',
            old_name='sealed_url',
            new_name='encrypted_url',
        ),
        migrations.RenameField(
            model_name='alert',
            old_name='told_at',
            new_name='notified_at',
        ),
        migrations.RenameField(
            model_name='alert',
            old_name='is_told_again',
            new_name='needs_reminder',
        ),
        migrations.AlterModelTable(
            name='mailing',
            table='reports_reportschedule',
        ),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.DeleteModel(
                    name='Mailing',
                ),
            ],
        ),
        migrations.AlterField(
            model_name='notification',
            name='alert',
            field=models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='notifications', to='alerts.alert'),
        ),
        migrations.AlterField(
            model_name='notification',
            name='channel',
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='notifications', to='alerts.channel'),
        ),
    ]
