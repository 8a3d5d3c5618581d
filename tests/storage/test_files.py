from contextlib import closing

from scrapy_fedfresh.federation.identity import Identity
from scrapy_fedfresh.storage.sqlite import SqliteStore


def modes(folder):
    return folder.stat().st_mode & 0o777, {x.stat().st_mode & 0o777 for x in folder.iterdir()}


def test_states_and_keys_are_private_and_older_ones_become_so(tmp_path):
    folder = tmp_path / "states"
    with closing(SqliteStore(folder / "old.sqlite3", write=True)):
        Identity.load_or_create(folder / "node.key")
        assert (folder / "old.sqlite3-wal").exists()
        assert modes(folder) == (0o700, {0o600})
        folder.chmod(0o755)
        for path in folder.glob("old.*"):
            path.chmod(0o644)
        SqliteStore(folder / "new.sqlite3", write=True).close()
        assert modes(folder) == (0o700, {0o600})


def test_a_folder_that_holds_a_file_of_the_user_is_left_open(tmp_path):
    tmp_path.chmod(0o755)
    (theirs := tmp_path / "db.sqlite3").touch()
    theirs.chmod(0o644)
    SqliteStore(tmp_path / "shop.sqlite3", write=True).close()
    assert modes(tmp_path) == (0o755, {0o600, 0o644})
    assert theirs.stat().st_mode & 0o777 == 0o644
