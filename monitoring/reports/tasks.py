from monitoring.core.jobs import schedule_task
from monitoring.reports import schedules


@schedule_task(interval_s=300)
def queue_due_reports() -> None:
    schedules.queue_due_reports()
