"""Renames models and fields."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('paths', '0002_peer_capacities'),
    ]

    operations = [
        migrations.RenameModel(
            old_name='Resident',
            new_name='ArpEntry',
        ),
        migrations.RenameModel(
            old_name='Station',
            new_name='FdbEntry',
        ),
        migrations.RenameModel(
            old_name='Rota',
            new_name='TableSchedule',
        ),
        migrations.RenameModel(
            old_name='Run',
            new_name='TraceRun',
        ),
        migrations.RenameModel(
            old_name='Correction',
            new_name='SegmentOverride',
        ),
        migrations.AlterField(
            model_name='peer',
            name='sealed_url',
            field=models.TextField(db_column='sealed_url'),
        ),
        migrations.RenameField(
            model_name='peer',
            old_name='sealed_url',
            new_name='encrypted_url',
        ),
        migrations.RenameIndex(
            model_name='fdbentry',
            new_name='paths_fdben_mac_40ed0d_idx',
            old_name='paths_stati_mac_378559_idx',
        ),
        migrations.RenameIndex(
            model_name='tracerun',
            new_name='paths_trace_path_id_de3d25_idx',
            old_name='paths_run_path_id_d4877b_idx',
        ),
        migrations.AlterField(
            model_name='tableschedule',
            name='device',
            field=models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, related_name='table_schedule', to='inventory.device'),
        ),
    ]
