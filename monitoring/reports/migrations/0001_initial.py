"""Takes over existing tables from the alerts app."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('alerts', '0004_standard_names'),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.CreateModel(
                    name='ReportSchedule',
                    fields=[
                        ('id', models.AutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                        ('name', models.CharField(max_length=100)),
                        ('scope', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, related_name='+', to='alerts.scope')),
                        ('period', models.CharField(max_length=8)),
                        ('channel', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='report_schedules', to='alerts.channel')),
                        ('sent_until', models.FloatField()),
                    ],
                ),
            ],
        ),
    ]
