from monitoring.core.jobs import schedule_task
from monitoring.inventory import retention
from monitoring.inventory.discovery import jobs, scans


@schedule_task(interval_s=5, uses_network=True)
def scan_due_devices() -> None:
    scans.scan_due_devices()


@schedule_task(interval_s=3600)
def purge_expired_inventory() -> None:
    retention.purge_expired_rows()


@schedule_task(interval_s=5)
def run_due_discoveries() -> None:
    jobs.run_due_discoveries()
