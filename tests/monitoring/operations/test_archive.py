import io
import tarfile
from compression import zstd

import pytest

from collectors.errors import InputError
from monitoring.operations.archive import create_archive, extract_archive

CONTENT = b"samples" * 10_000


@pytest.fixture
def archive_path(tmp_path):
    (tmp_path / "source").write_bytes(CONTENT)
    with create_archive(tmp_path / "backup.tar.zst") as writer:
        writer.add_file(tmp_path / "source", "series/port")
    return tmp_path / "backup.tar.zst"


def assert_extraction_fails(path):
    with pytest.raises(InputError, match="is not a complete Peakhold backup"):
        list(extract_archive(path, path.parent / "output"))


def test_extract_archive_intact_archive_restores_files(archive_path, tmp_path):
    assert list(extract_archive(archive_path, tmp_path / "output")) == [1, 2]
    assert (tmp_path / "output/series/port").read_bytes() == CONTENT


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: data[: len(data) // 2],
        lambda data: b"not zstd",
        lambda data: b"",
        lambda data: zstd.compress(zstd.decompress(data).replace(b"samples", b"simples")),
    ],
)
def test_extract_archive_corrupt_archive_raises_input_error(archive_path, corrupt):
    archive_path.write_bytes(corrupt(archive_path.read_bytes()))
    assert_extraction_fails(archive_path)


@pytest.mark.parametrize(
    ("name", "member_type"), [("../outside", tarfile.REGTYPE), ("link", tarfile.SYMTYPE)]
)
def test_extract_archive_unsafe_member_is_not_extracted(tmp_path, name, member_type):
    member = tarfile.TarInfo(name)
    member.type = member_type
    with tarfile.open(tmp_path / "backup.tar.zst", "w:zst") as tar:
        tar.addfile(member, io.BytesIO())
    assert_extraction_fails(tmp_path / "backup.tar.zst")
    assert [path.name for path in tmp_path.iterdir()] == ["backup.tar.zst"]
