"""A run is the datagrams that follow one of their session in sequence, with only flow records.

They change no state but counters, so the decoder looks up and updates its state once for a run.
"""

from dataclasses import dataclass

# So that a run has no gap in reception, and an even weight in the record rate.
_MAX_RUN_S = 1


@dataclass(slots=True)
class Run:
    port: int
    start_time: float  # the arrival of the datagram that it follows
    next_sequence: int = 0
    datagram_count: int = 0
    record_count: int = 0
    end_time: float = 0

    def get_limits(self) -> tuple[int, float, float]:
        """Return the source port of its datagrams, and their earliest and latest arrival."""
        return self.port, self.start_time, self.start_time + _MAX_RUN_S

    def add_datagrams(
        self, datagram_count: int, record_count: int, end_time: float, next_sequence: int
    ) -> None:
        self.datagram_count += datagram_count
        self.record_count += record_count
        self.end_time = end_time
        self.next_sequence = next_sequence
