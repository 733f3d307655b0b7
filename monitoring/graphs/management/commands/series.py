import math
from argparse import ArgumentParser, Namespace
from typing import Any

from django.conf import settings

from collectors.errors import InputError
from monitoring.core import units
from monitoring.core.commands import PeakholdCommand, add_json_flag, add_window_flags
from monitoring.core.times import Window, format_time
from monitoring.graphs import serializers
from monitoring.graphs.charts.spec import DEFAULT_POINTS, MAX_POINTS
from monitoring.inventory.lookup import find_device, find_link, find_port
from monitoring.timeseries.base import ReaderCache
from monitoring.timeseries.links import LinkSeries

_DEFAULT_TABLE_POINTS = 30


class Command(PeakholdCommand):
    summary = "print the time series of a link or a device"
    help = (
        "Prints a link's time series, or without INTERFACE the device's. "
        "T is ISO 8601, epoch seconds, now, or a relative time such as now-15m."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("device", metavar="DEVICE", nargs="?")
        parser.add_argument("--link", metavar="NAME", help="a named link, instead of DEVICE")
        parser.add_argument("interface", metavar="INTERFACE", nargs="?")
        add_window_flags(parser)
        parser.add_argument(
            "--points",
            type=int,
            metavar="N",
            help=f"the maximum (default: {_DEFAULT_TABLE_POINTS}; {DEFAULT_POINTS} in JSON)",
        )
        add_json_flag(parser)

    def run(self, options: Namespace) -> None:
        point_count = options.points
        if point_count is None:
            point_count = DEFAULT_POINTS if options.json else _DEFAULT_TABLE_POINTS
        if point_count < 1:
            raise InputError(f"--points must be at least 1, got {point_count}.")
        if bool(options.link) == bool(options.device):
            raise InputError("Give either DEVICE or --link NAME.")
        document = _read_series(options, min(point_count, MAX_POINTS))
        if options.json:
            self.print_json(document)
        else:
            self._print_series(document)

    def _print_series(self, document: dict[str, Any]) -> None:
        zone = settings.DISPLAY_ZONE
        columns = {
            name: _format_column(series, len(document["time"]))
            for name, series in document["series"].items()
            if "nonunicast" not in name
        }
        times = [format_time(timestamp, zone) for timestamp in document["time"].tolist()]
        step = units.format_duration(document["step"])
        self.print_lines(f"Mean (peak) over the {step} before each time, in {zone}.")
        self.print_table(["TIME", *columns], list(zip(times, *columns.values(), strict=True)))
        for gap in document["gaps"]:
            start = format_time(gap["from"], zone)
            end = format_time(gap["to"], zone)
            self.print_lines(f"Gap from {start} to {end}: {gap['reason']}.")


def _read_series(options: Namespace, point_count: int) -> dict[str, Any]:
    readers = ReaderCache()
    window = Window.from_text(options.start, options.end, readers.now, settings.DISPLAY_ZONE)
    if options.link:
        link = find_link(options.link)
    else:
        device = find_device(options.device)
        if options.interface is None:
            return serializers.serialize_device_series(device, window, point_count, readers)
        link = find_port(device, options.interface).link
    return serializers.serialize_link_series(
        LinkSeries.from_link(link, readers), window, point_count, readers
    )


def _format_column(series: dict[str, Any], row_count: int) -> list[str | None]:
    if not series.get("supported", True):
        return ["unsupported"] * row_count
    points = zip(series["mean"], series["max"], strict=True)
    return [_format_point(mean, peak) for mean, peak in points]


def _format_point(mean: float, peak: float) -> str | None:
    if math.isnan(mean):
        return None
    mean_text = units.format_si(mean, "").replace(" ", "")
    peak_text = units.format_si(peak, "").replace(" ", "")
    return mean_text if mean_text == peak_text else f"{mean_text} ({peak_text})"
