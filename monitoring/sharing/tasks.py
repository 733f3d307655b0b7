from monitoring.core.jobs import schedule_task
from monitoring.sharing import port_reassignment


@schedule_task(interval_s=10)
def request_scans_for_changed_ports() -> None:
    port_reassignment.request_scans_for_changed_ports()
