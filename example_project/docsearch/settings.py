import os
from pathlib import Path

BOT_NAME = "docsearch"
SPIDER_MODULES = ["docsearch.spiders"]

ADDONS = {"scrapy_fedfresh.Addon": 300}
FEDFRESH_MIRROR = os.environ.get("DOCSEARCH_DATABASE") or f"sqlite:///{Path.cwd() / 'search.db'}"
FEDFRESH_MIRROR_TABLE = "sections"

ROBOTSTXT_OBEY = True
LOG_LEVEL = "INFO"

# The example opens no ports. Cookies would fetch the public suffix list.
COOKIES_ENABLED = False
REMOTE_CONTROL_ENABLED = False
TELNETCONSOLE_ENABLED = False
