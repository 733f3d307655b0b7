from django.db.backends.postgresql import base

_WRITE_LOCK_ID = 0x7065616B  # arbitrary, and unique to Peakhold


class DatabaseWrapper(base.DatabaseWrapper):
    # Unlimited length, as in SQLite; forms and commands enforce the limits.
    data_types = {**base.DatabaseWrapper.data_types, "CharField": "varchar"}

    def ensure_connection(self) -> None:
        """Django detects a lost connection only between requests, and a poller serves none."""
        if self.connection and self.connection.closed and not self.in_atomic_block:
            self.connection = None
        super().ensure_connection()

    def set_autocommit(
        self, autocommit: bool, force_begin_transaction_with_broken_autocommit: bool = False
    ) -> None:
        """Serialise transactions, as SQLite does, so that the same code is correct on both."""
        super().set_autocommit(autocommit, force_begin_transaction_with_broken_autocommit)
        if not autocommit:
            try:
                with self.wrap_database_errors:
                    self.connection.execute(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK_ID})")
            except Exception:
                self.close()
                raise
