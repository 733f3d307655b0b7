"""Takes over existing tables from the sharing app."""

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('sharing', '0004_standard_names'),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.CreateModel(
                    name='Profile',
                    fields=[
                        ('id', models.AutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                        ('user', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, related_name='profile', to=settings.AUTH_USER_MODEL)),
                        ('role', models.CharField(choices=[('project', "Project user: only their groups' shares"), ('viewer', 'Viewer: every link, device and path'), ('operator', 'Operator: also changes them, and publishes shares'), ('administrator', 'Administrator: also manages people and peers')], default='project', max_length=16)),
                        ('sees_flows', models.BooleanField(default=False)),
                    ],
                ),
                migrations.CreateModel(
                    name='ApiToken',
                    fields=[
                        ('id', models.AutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                        ('user', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='api_tokens', to=settings.AUTH_USER_MODEL)),
                        ('name', models.CharField(max_length=100)),
                        ('digest', models.CharField(max_length=64, unique=True)),
                        ('scopes', models.JSONField()),
                        ('created_at', models.FloatField()),
                        ('expires_at', models.FloatField(null=True)),
                        ('used_at', models.FloatField(null=True)),
                    ],
                ),
            ],
        ),
    ]
