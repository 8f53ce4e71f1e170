from pathlib import Path

import pytest

from cortex.errors import StorageError
from cortex.storage.files import resolve_user_path


@pytest.mark.parametrize("convert", [str, Path])
@pytest.mark.parametrize("url", ["s3://bucket/run", "gs://bucket", "file:///tmp/run"])
def test_url_is_refused_by_scheme(url, convert):
    with pytest.raises(StorageError, match=f"is a URL .{url.partition(':')[0]}://"):
        resolve_user_path(convert(url))


@pytest.mark.parametrize("path", ["runs/a", "/tmp/s3:/a", "12:30/run", "run:1", "a/~"])
def test_ordinary_path_is_unchanged(path):
    assert resolve_user_path(path) == Path(path)


def test_home_directory_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert resolve_user_path("~/x") == tmp_path / "x"
    with pytest.raises(StorageError, match="no such home directory"):
        resolve_user_path("~no-such-user/x")
