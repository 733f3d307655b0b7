from monitoring.core import runtime
from monitoring.core.jobs import schedule_task
from monitoring.timeseries import percentiles


@schedule_task(interval_s=600)
def archive_five_minute_means() -> None:
    percentiles.update_due_archives(runtime.get_series_store())
