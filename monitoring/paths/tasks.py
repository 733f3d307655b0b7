from monitoring.core.jobs import schedule_task
from monitoring.paths import forwarding_tables, saved_paths
from monitoring.paths.peers import client


@schedule_task(interval_s=5, uses_network=True)
def read_due_tables() -> None:
    forwarding_tables.read_due_tables()


@schedule_task(interval_s=10, uses_network=True)
def run_due_traces() -> None:
    saved_paths.run_due_traces()


@schedule_task(interval_s=10, uses_network=True)
def fetch_due_feeds() -> None:
    client.fetch_due_feeds()


@schedule_task(interval_s=3600)
def purge_expired_rows() -> None:
    saved_paths.purge_expired_traces()
    client.purge_expired_samples()
    forwarding_tables.purge_expired_entries()
