"""The demo's state between starts, stored in campus.json."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import orjson
from django.conf import settings

from collectors.files import write_atomically
from monitoring.core import runtime
from monitoring.demo.traffic_model import TrafficModel

DEMO_USERNAME = "visitor"
TOKEN_PURPOSE = "demo"
# The simulated devices hold nothing secret, and this lets the user try snmpwalk on them.
COMMUNITY = "public"


@dataclass
class DemoState:
    first_start: int
    utc_offset_s: int
    udp_port: int = 0

    @classmethod
    def load_state(cls) -> DemoState:
        """Return the stored state, or a new one that starts now."""
        if cls._get_path().exists():
            document = orjson.loads(cls._get_path().read_bytes())
            return cls(
                first_start=document["first_start"],
                utc_offset_s=document["utc_offset_s"],
                udp_port=document.get("udp_port", 0),
            )
        offset = datetime.fromtimestamp(
            runtime.get_current_time(), settings.DISPLAY_ZONE
        ).utcoffset()
        return cls(int(runtime.get_current_time()), int(offset.total_seconds()) if offset else 0)

    def save_state(self) -> None:
        document = {
            "first_start": self.first_start,
            "utc_offset_s": self.utc_offset_s,
            "udp_port": self.udp_port,
        }
        with write_atomically(self._get_path(), fsync=False) as temp_path:
            temp_path.write_bytes(orjson.dumps(document))

    @property
    def traffic_model(self) -> TrafficModel:
        return TrafficModel(self.first_start, self.utc_offset_s)

    @staticmethod
    def _get_path() -> Path:
        return Path(settings.STATE_DIR, "campus.json")
