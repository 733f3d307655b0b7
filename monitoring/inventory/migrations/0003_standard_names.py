"""Renames models and fields, and hands over the tables of models that move to other apps."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('inventory', '0002_port_roles'),
    ]

    operations = [
        migrations.AlterModelTable(
            name='fact',
            table='inventory_fact',
        ),
        migrations.RenameModel(
            old_name='Fact',
            new_name='PortAttribute',
        ),
        migrations.RenameModel(
            old_name='Layer',
            new_name='InterfaceStack',
        ),
        migrations.RenameModel(
            old_name='Wire',
            new_name='Adjacency',
        ),
        migrations.RenameModel(
            old_name='Sighting',
            new_name='DiscoveryResult',
        ),
        migrations.RenameModel(
            old_name='Unwanted',
            new_name='ExcludedDevice',
        ),
        migrations.RenameField(
            model_name='port',
            old_name='gone_at',
            new_name='removed_at',
        ),
        migrations.RenameField(
            model_name='sensor',
            old_name='gone_at',
            new_name='removed_at',
        ),
        migrations.RenameField(
            model_name='interfacestack',
            old_name='is_bundle',
            new_name='is_lag',
        ),
        migrations.AlterField(
            model_name='device',
            name='sealed_credentials',
            field=models.TextField(db_column='sealed_credentials'),
        ),
        migrations.RenameField(
            model_name='device',
            old_name='sealed_credentials',
            new_name='encrypted_credentials',
        ),
        migrations.AlterField(
            model_name='credentialset',
            name='sealed',
            field=models.TextField(db_column='sealed'),
        ),
        migrations.RenameField(
            model_name='credentialset',
            old_name='sealed',
            new_name='encrypted_credentials',
        ),
        migrations.AlterModelTable(
            name='change',
            table='core_auditentry',
        ),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.DeleteModel(
                    name='Change',
                ),
            ],
        ),
        migrations.AlterModelTable(
            name='event',
            table='events_event',
        ),
        migrations.RenameIndex(
            model_name='event',
            new_name='events_even_device__acafbf_idx',
            old_name='inventory_e_device__72dfad_idx',
        ),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.DeleteModel(
                    name='Event',
                ),
            ],
        ),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.DeleteModel(
                    name='Episode',
                ),
            ],
        ),
        migrations.AlterField(
            model_name='adjacency',
            name='far',
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='adjacencies_far', to='inventory.port'),
        ),
        migrations.AlterField(
            model_name='adjacency',
            name='near',
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='adjacencies_near', to='inventory.port'),
        ),
        migrations.AlterField(
            model_name='discoveryresult',
            name='discovery',
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='results', to='inventory.discovery'),
        ),
        migrations.AlterField(
            model_name='interfacestack',
            name='lower',
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='stack_above', to='inventory.port'),
        ),
        migrations.AlterField(
            model_name='interfacestack',
            name='upper',
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='stack_below', to='inventory.port'),
        ),
        migrations.AlterField(
            model_name='portattribute',
            name='port',
            field=models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='attributes', to='inventory.port'),
        ),
    ]
