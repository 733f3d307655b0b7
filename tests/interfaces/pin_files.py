"""Compares interfaces with the INI files in pins/. An addition passes, and a removal fails.

With RECORD_INTERFACES=1, the additions are written to the files. Nothing is ever removed.
"""

import os
import shlex
from configparser import ConfigParser
from pathlib import Path

_DIRECTORY = Path(__file__).with_name("pins")
_LINE_LENGTH = 100


def read_pins(name):
    """Returns {section: {key: set of names}}."""
    parser = ConfigParser(delimiters=[":"], interpolation=None)
    parser.optionxform = str
    parser.read(_DIRECTORY / f"{name}.ini", "utf-8")
    return {
        section: {key: set(shlex.split(text)) for key, text in parser[section].items()}
        for section in parser.sections()
    }


def find_removed_names(name, current):
    """Returns the pins in file `name` that `current`, shaped as `read_pins` returns it, lacks."""
    pins = read_pins(name)
    if os.environ.get("RECORD_INTERFACES"):
        for section, entries in current.items():
            for key, names in entries.items():
                pins.setdefault(section, {}).setdefault(key, set()).update(names)
        _write_pins(name, pins)
    assert pins, f"pins/{name}.ini is missing or empty"
    return [
        f"[{section}] {key}: {' '.join(sorted(removed))}"
        for section, entries in pins.items()
        for key, names in entries.items()
        if (removed := names - set(current.get(section, {}).get(key, ())))
    ]


def _write_pins(name, pins):
    lines = []
    for section, entries in pins.items():
        lines += ["", f"[{section}]"]
        for key, names in entries.items():
            lines += [f"{key}:"] if names else []
            for word in (shlex.quote(name) if " " in name else name for name in sorted(names)):
                if len(lines[-1]) + len(word) >= _LINE_LENGTH:
                    lines.append(" ")
                lines[-1] += f" {word}"
    (_DIRECTORY / f"{name}.ini").write_text("\n".join(lines[1:]) + "\n", "utf-8")
