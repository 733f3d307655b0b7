from config.log_summary import LogSummary
from monitoring.core import processes


def test_log_summary_similar_lines_are_merged_on_health_page(site, admin_client, clock):
    summary = LogSummary()
    for line in (
        "2027-01-04 10:00:00,1 WARN exited: poller (terminated by SIGKILL; not expected)",
        "2027-01-04 10:00:00,1Z ERROR collectors.poller.service: 5 polls wait: <disk> is full",
        "2027-01-04 10:00:01,1Z ERROR collectors.poller.service: 17 polls wait: <disk> is full",
        "  File 'x', line 1",
    ):
        summary.add_line(line)
    summary.save_entries()
    LogSummary().save_entries()

    entries = [entry[:2] for entry in processes.read_status("logbook").values()]
    assert entries == [
        ["The poller process exited (terminated by SIGKILL), and was restarted.", 1],
        ["17 polls wait: <disk> is full", 2],
    ]
    assert "17 polls wait: &lt;disk&gt; is full" in admin_client.get("/health/").text
