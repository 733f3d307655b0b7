"""Takes over existing tables from the inventory app."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('inventory', '0003_standard_names'),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.CreateModel(
                    name='Event',
                    fields=[
                        ('id', models.AutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                        ('device', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='events', to='inventory.device')),
                        ('port', models.ForeignKey(null=True, on_delete=django.db.models.deletion.CASCADE, related_name='events', to='inventory.port')),
                        ('kind', models.CharField(max_length=32)),
                        ('at', models.FloatField()),
                    ],
                    options={
                        'indexes': [models.Index(fields=['device', 'at'], name='events_even_device__acafbf_idx')],
                    },
                ),
                migrations.CreateModel(
                    name='Anomaly',
                    fields=[
                        ('id', models.AutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                        ('kind', models.CharField(max_length=8)),
                        ('device', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='anomalies', to='inventory.device')),
                        ('port', models.ForeignKey(db_index=False, null=True, on_delete=django.db.models.deletion.CASCADE, related_name='anomalies', to='inventory.port')),
                        ('direction', models.CharField(max_length=3)),
                        ('start', models.FloatField()),
                        ('end', models.FloatField()),
                        ('peak', models.FloatField()),
                        ('peak_at', models.FloatField()),
                        ('total', models.FloatField()),
                        ('load', models.FloatField(null=True)),
                        ('weight', models.FloatField()),
                    ],
                    options={
                        'db_table': 'inventory_episode',
                        'indexes': [models.Index(fields=['end', 'start', 'weight'], name='inventory_e_end_223579_idx'), models.Index(fields=['weight', 'end'], name='inventory_e_weight_a5589f_idx'), models.Index(fields=['port', 'end'], name='inventory_e_port_id_30761f_idx'), models.Index(fields=['device', 'end'], name='inventory_e_device__c57fe6_idx')],
                    },
                ),
            ],
        ),
    ]
