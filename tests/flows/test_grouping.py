import numpy as np
import pytest

from flows.grouping import GroupTable, add_to_groups, group_rows, sum_by_group


@pytest.mark.parametrize(
    "dtypes",
    [["u1"], ["i8"], ["?", "u2", "f8"], ["u8", "u8", "u4", "u1", "i8"]],
    ids="-".join,
)
def test_group_table_several_batches_are_numbered_like_a_dict(dtypes):
    rng = np.random.default_rng(0)
    table = GroupTable(dtypes)
    expected = {}
    for row_count, value_count in ((0, 1), (1, 1), (4097, 3), (20_000, 2**40), (9000, 50)):
        columns = [
            rng.integers(-value_count, value_count, row_count).astype(dtype) for dtype in dtypes
        ]
        rows = list(zip(*(column.tolist() for column in columns), strict=True))
        known_groups = [expected.get(row, len(expected)) for row in rows]
        assert table.look_up_groups(columns).tolist() == known_groups
        expected_groups = [expected.setdefault(row, len(expected)) for row in rows]
        assert table.find_groups(columns).tolist() == expected_groups
        assert table.find_groups([column[::-1] for column in columns]).tolist() == list(
            reversed(expected_groups)
        )
    assert len(table) == len(expected)
    assert list(zip(*(key.tolist() for key in table.get_keys()), strict=True)) == list(expected)


def test_sum_by_group_of_grouped_rows_returns_each_key_total():
    (keys,), groups = group_rows(np.array([0, 2**64 - 1, 0], np.uint64))
    assert keys.tolist() == [0, 2**64 - 1]
    assert sum_by_group(groups, np.array([1, 20, 300]), len(keys)).tolist() == [301, 20]


def test_grouping_mismatched_arguments_are_refused():
    with pytest.raises(ValueError, match="must have 2 rows"):
        group_rows(np.zeros(2), np.zeros(1))
    with pytest.raises(ValueError, match="1 group indexes for 2 values"):
        add_to_groups(np.zeros(1), np.zeros(1, np.uint32), np.zeros(2))
    with pytest.raises(IndexError):
        add_to_groups(np.zeros(1), np.ones(1, np.uint32), np.zeros(1))
