"""The series store's entry point: its directory, journal, database and retention."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from collectors.clock import Clock
from collectors.store import retention_file
from collectors.store.journal import Journal
from collectors.store.layout import Retention, SeriesType
from collectors.store.recent import RecentSamples
from collectors.store.samples import Batch, CacheCheckResult


class SeriesStore:
    def __init__(self, root: Path, clock: Clock) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self.root = root
        self.clock = clock
        self.journal = Journal(root)
        self.journal.recover_abandoned_round()
        self._thread_local = threading.local()

    @property
    def retention(self) -> Retention:
        return retention_file.read_retention(self.root)

    def set_retention(self, retention: Retention) -> None:
        retention_file.write_retention(self.root, retention)

    def get_expiry_time(self) -> float:
        """Return the reference time for deletion by age, which a wrong clock does not advance.

        It is the wall time minus any forward clock step of the last 30 days.
        """
        return self.recent.get_expiry_time()

    @property
    def recent(self) -> RecentSamples:
        """This thread's connection."""
        if not hasattr(self._thread_local, "recent"):
            self._thread_local.recent = RecentSamples(self.root / "recent.sqlite3", self.clock)
        recent: RecentSamples = self._thread_local.recent
        return recent

    def commit_polls(self, entries: Iterable[Batch | CacheCheckResult]) -> None:
        self.recent.commit_polls(entries)

    def delete_device(self, device_id: int, owners: Sequence[tuple[SeriesType, int]]) -> None:
        with self.journal.lock_for_writing():
            self.recent.delete_device(device_id)
            self._delete_series(owners)

    def delete_series(self, owners: Sequence[tuple[SeriesType, int]]) -> None:
        """Delete the files and gaps of these ports or sensors, but not their device's polls."""
        with self.journal.lock_for_writing():
            self._delete_series(owners)

    def _delete_series(self, owners: Sequence[tuple[SeriesType, int]]) -> None:
        self.recent.delete_owners(owners)
        ids_by_directory = defaultdict(set)
        for kind, owner in owners:
            directory = Path(kind.get_rrd_path(self.root, owner, kind.files[0])).parent
            ids_by_directory[directory].add(str(owner))
        for directory, owner_ids in ids_by_directory.items():
            for path in directory.glob("*-*"):
                if path.name.partition("-")[0] in owner_ids:
                    path.unlink(missing_ok=True)
