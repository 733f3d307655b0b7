from argparse import ArgumentParser, Namespace

from collectors.errors import InputError
from collectors.store import resize
from collectors.store.layout import PACKETS, TRAFFIC, Retention
from monitoring.core import audit, runtime
from monitoring.core.commands import PeakholdCommand, add_json_flag


class Command(PeakholdCommand):
    summary = "show or change the retention of the time series"
    help = "Shows the retention of each series tier, or changes it and rewrites the RRD files."

    def add_arguments(self, parser: ArgumentParser) -> None:
        for flag in ("--samples-days", "--five-minute-days", "--hourly-days", "--daily-days"):
            parser.add_argument(flag, type=int, metavar="N")
        parser.add_argument("--shorten", action="store_true", help="allow old rows to be deleted")
        parser.add_argument("--apply", action="store_true", help="finish an interrupted change")
        add_json_flag(parser)

    def run(self, options: Namespace) -> None:
        store = runtime.get_series_store()
        old_days = store.retention.serialize()  # its keys are also the names of the flags
        changes = {key: days for key in old_days if (days := getattr(options, key)) is not None}
        new_days = old_days | changes
        retention = Retention.deserialize(new_days)
        is_shorter = any(days < old_days[key] for key, days in changes.items())
        if is_shorter and not options.shorten and resize.list_rrd_files(store):
            raise InputError(
                "A shorter retention permanently deletes the oldest rows. Add --shorten to confirm."
            )
        if changes or options.apply:
            report_progress = self.build_progress_callback("files")
            for done_count, total_count in resize.change_retention(store, retention):
                report_progress(done_count, total_count)
            days_text = ", ".join(map(str, new_days.values()))
            audit.record_change("retention", "the series", f"set to {days_text} days")
        bytes_per_port = retention.estimate_size_bytes(TRAFFIC) + retention.estimate_size_bytes(
            PACKETS
        )
        self.print_record(options, new_days | {"bytes_per_port": bytes_per_port})
