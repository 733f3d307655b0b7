from monitoring.alerts import actions
from monitoring.alerts.notifications import channels, delivery
from monitoring.core.jobs import schedule_task
from monitoring.events import recorder


@schedule_task(interval_s=5)
def send_due_notifications() -> None:
    delivery.send_due_notifications()


@schedule_task(interval_s=3600)
def purge_expired_rows() -> None:
    actions.purge_expired_rows()
    recorder.purge_expired_anomalies()
    channels.purge_failed_notifications()
