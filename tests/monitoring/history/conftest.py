import numpy as np
import pytest


@pytest.fixture
def end(clock):
    return int(clock.get_wall_time()) // 300 * 300 - 600


@pytest.fixture
def read_series(peakhold):
    def read_series(start, end, *link, source="in_bps", points=5000):
        document = peakhold(
            "series",
            *(link or ("switch", "eth1")),
            "--from",
            start,
            "--to",
            end,
            "--points",
            points,
            "--json",
        )
        series = document["series"][source]
        arrays = {key: np.array(series[key], float) for key in ("mean", "max", "known_s")}
        return document | series | arrays | {"total": np.nansum(arrays["mean"] * arrays["known_s"])}

    return read_series
