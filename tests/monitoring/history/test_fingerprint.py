import os
from hashlib import sha256

from monitoring.history.models import ImportRecord
from monitoring.inventory.models import Port
from tests.support import legacy_monitors


def test_import_fingerprint_equals_that_of_format_1(harness, switch, peakhold, end, tmp_path):
    harness.add_device(switch)
    path = legacy_monitors.write_rrd(tmp_path / "a.rrd", end, legacy_monitors.generate_rates(1))
    os.utime(path, ns=(0, 123))
    peakhold("history", "import", path, "--link", "switch", "eth1")
    text = (
        f"([(PosixPath('{path.resolve()}'), HistoryFile(path=PosixPath('{path}'), counters=None, "
        f"factor=1, zero_is_unknown=False), {path.stat().st_size}, 123)], "
        f"(<Action.IMPORT: 'import'>, 'switch', 'eth1', [{Port.objects.get(name='eth1').pk}], "
        "False))"
    )
    assert ImportRecord.objects.get().fingerprint == sha256(text.encode()).hexdigest()
