"""Reads another monitor's RRD file, or its XML from `rrdtool dump`."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from collectors.errors import InputError
from collectors.store import librrd, rrd
from collectors.store.header import DamagedFileError, check_rrd_file
from collectors.store.layout import floor_to_step
from monitoring.history.files.archives import Archive

_USED_FUNCTIONS = ("AVERAGE", "MAX")


class RrdContents(NamedTuple):
    names: list[str]
    poll_s: int
    archives: list[Archive]


def read_binary(path: Path) -> RrdContents:
    # Read a copy: librrd locks what it reads, and the other monitor's updates would then fail.
    with tempfile.NamedTemporaryFile() as temp_file, path.open("rb") as file:
        shutil.copyfileobj(file, temp_file)
        temp_file.flush()
        copy = temp_file.name
        try:
            check_rrd_file(copy)  # some damaged headers crash librrd
            return _fetch_contents(copy)
        except (rrd.RrdError, DamagedFileError) as error:
            reason = str(error).replace(copy, path.name).rstrip(".")
            message = f"librrd cannot read it: {reason}."
            if "architecture" in reason:
                message += " Import the XML that rrdtool dump writes there."
            raise InputError(message) from None


def _fetch_contents(path: str) -> RrdContents:
    info = librrd.read_info(path)
    archives = []
    indexes = {
        match[1]: info[key] for key in info if (match := re.fullmatch(r"ds\[(.+)]\.index", key))
    }
    for name in (key.removesuffix(".cf") for key in info if key.endswith(".cf")):
        if (function := info[f"{name}.cf"]) in _USED_FUNCTIONS:
            step_s = info["step"] * info[f"{name}.pdp_per_row"]
            end = floor_to_step(info["last_update"], step_s)
            start = max(
                end - info[f"{name}.rows"] * step_s,
                floor_to_step(rrd.MIN_TIMESTAMP, step_s) + step_s,
            )
            values = rrd.fetch_archive(path, function, step_s, start, end)
            archives.append(Archive(function, step_s, end, values))
    return RrdContents(sorted(indexes, key=indexes.__getitem__), info["step"], archives)


def read_dump(path: Path) -> RrdContents:
    try:
        root = ElementTree.parse(path).getroot()
        names = [element.findtext("name", "").strip() for element in root.findall("ds")]
        poll_s, last_update = (int(root.findtext(tag, "")) for tag in ("step", "lastupdate"))
        archives = []
        for element in root.findall("rra"):
            if (function := element.findtext("cf", "").strip()) in _USED_FUNCTIONS:
                step_s = poll_s * int(element.findtext("pdp_per_row", ""))
                # Old releases wrote numbers with the locale's decimal comma.
                cells = [float((cell.text or "").replace(",", ".")) for cell in element.iter("v")]
                values = np.array(cells).reshape(-1, len(names))
                archives.append(
                    Archive(function, step_s, floor_to_step(last_update, step_s), values)
                )
    except (ElementTree.ParseError, ValueError, LookupError, ZeroDivisionError) as error:
        raise InputError(f"It is not complete XML from rrdtool dump: {error}.") from None
    return RrdContents(names, poll_s, [archive for archive in archives if len(archive.values)])
