from monitoring.core.jobs import schedule_task
from monitoring.events import traps


@schedule_task(interval_s=3600)
def purge_old_events() -> None:
    traps.purge_expired_events()
