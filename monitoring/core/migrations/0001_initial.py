"""Takes over existing tables from the inventory app."""

from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('inventory', '0003_standard_names'),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.CreateModel(
                    name='AuditEntry',
                    fields=[
                        ('id', models.AutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                        ('at', models.FloatField()),
                        ('actor', models.TextField()),
                        ('kind', models.CharField(max_length=16)),
                        ('subject', models.TextField()),
                        ('action', models.TextField()),
                    ],
                ),
            ],
        ),
    ]
