"""States that past releases wrote. Today's code must open each whole, and crawl on from it.

``v1/`` and ``v4/`` have an archive for each state of those stored formats, and ``write.py``, which
made them. An archive is never written again: a new format gets a folder of its own.

    frozen = Frozen("v1/shop-sqlite")
    path = frozen.restore_files(tmp_path) / f"{frozen.state}.sqlite3"
    Frozen("v1/shop-redis").restore_redis(redis_server.client)
"""
