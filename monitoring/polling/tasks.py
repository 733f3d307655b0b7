from monitoring.core.jobs import schedule_task
from monitoring.polling import fast_polling


@schedule_task(interval_s=20)
def end_fast_polling() -> None:
    fast_polling.end_expired_fast_polling()
