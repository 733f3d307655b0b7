"""Loads the profile files. An invalid file is reported and skipped."""

import tomllib
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from collectors.profiles.schema import Profile

_BUILT_IN_DIRECTORY = Path(__file__).with_name("vendors")
_MAX_BYTES = 1 << 20


class Profiles(NamedTuple):
    """Profiles in order of precedence: custom, then vendor, then `standard`."""

    by_name: dict[str, Profile]
    problems: list[str]


def load_profiles(custom_directory: Path | None = None) -> Profiles:
    """Load the custom and built-in profiles. A custom file overrides one of the same name."""
    custom_paths = sorted(custom_directory.glob("*.[tT][oO][mM][lL]") if custom_directory else ())
    paths = [*custom_paths, *sorted(_BUILT_IN_DIRECTORY.glob("*.toml"))]
    profiles = Profiles({}, [])
    for path in sorted(paths, key=lambda path: path.stem == "standard"):
        try:
            stat = path.stat()
            if stat.st_size > _MAX_BYTES:
                raise ValueError("it is over 1 MB")
            profiles.by_name.setdefault(path.stem, _read_profile(path, stat.st_mtime_ns))
        except ValidationError as validation_error:
            error = validation_error.errors()[0]
            location = " ".join(
                str(part + 1 if isinstance(part, int) else part) for part in error["loc"]
            )
            profiles.problems.append(
                f"The profile {path.name} is not used. At {location}: {error['msg']}."
            )
        except (OSError, ValueError, RecursionError) as error:
            profiles.problems.append(f"The profile {path.name} is not used: {error}.")
    return profiles


@lru_cache(maxsize=256)
def _read_profile(path: Path, _mtime_ns: int) -> Profile:
    """Parse a profile. `_mtime_ns` is only part of the cache key."""
    return Profile.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
