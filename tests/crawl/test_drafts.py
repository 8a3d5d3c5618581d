"""Targets that a draft cannot simply be renamed to."""

import errno
import os
import stat
from pathlib import Path

import pytest

from scrapy_fedfresh.crawl.output.drafts import folder_for, put_in_place


@pytest.mark.parametrize(("code", "is_atomic"), [(errno.EXDEV, True), (errno.EBUSY, False)])
def test_another_disk_or_a_mounted_file_gets_a_copy(tmp_path, monkeypatch, caplog, code, is_atomic):
    draft, target, rename = tmp_path / "draft", tmp_path / "all.jl", Path.replace
    draft.write_text("new")
    target.write_text("old")
    target.chmod(0o664)

    def refuse(path, to):
        if path == draft:
            raise OSError(code, os.strerror(code))
        return rename(path, to)

    monkeypatch.setattr(Path, "replace", refuse)
    with target.open() as reader:
        put_in_place(draft, target)
        assert (reader.read() == "old") == is_atomic
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o664)
    assert ("cannot be replaced in one step" in caplog.text) != is_atomic


def test_a_file_that_cannot_be_written_is_refused_at_once(tmp_path, monkeypatch):
    (target := tmp_path / "all.jl").touch()
    monkeypatch.setattr(os, "access", lambda path, mode: path == target)
    assert folder_for(target) is None
    with pytest.raises(PermissionError, match=r"other\.jl"):
        folder_for(tmp_path / "other.jl")
