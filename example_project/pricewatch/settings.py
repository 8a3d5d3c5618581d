import os

BOT_NAME = "pricewatch"
SPIDER_MODULES = ["pricewatch.spiders"]

# The one line that turns this project into a recrawler.
ADDONS = {"scrapy_fedfresh.Addon": 300}

# With a key, the add-on knows each item's last value, and can say what has changed.
FEDFRESH_ITEM_KEY = ["url"]
EXTENSIONS = {"pricewatch.alerts.PriceDropAlert": 500}
PRICE_DROP = 0.1

ROBOTSTXT_OBEY = True
LOG_LEVEL = "INFO"

# Only the worker spider and the shared and federated profiles connect to it.
REDIS_URL = os.environ.get("REDIS_URL", "redis://127.0.0.1:6379")

# The example opens no ports and stays on loopback. Cookies would fetch the public suffix list.
COOKIES_ENABLED = False
REMOTE_CONTROL_ENABLED = False
TELNETCONSOLE_ENABLED = False
