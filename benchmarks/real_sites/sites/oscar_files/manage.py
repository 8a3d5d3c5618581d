"""Runs in Oscar's own environment: `install`, `save` with products as JSON, or `serve PORT`."""

import json
import os
import shutil
import sys
from pathlib import Path
from wsgiref.simple_server import WSGIServer, make_server

import django
import oscar
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application


class Server(WSGIServer):
    # It answers one request at a time, and the default would refuse those that wait.
    request_queue_size = 128


def install() -> None:
    call_command("migrate", verbosity=0)
    settings.MEDIA_ROOT.mkdir()
    picture = Path(oscar.__file__).parent / "static/oscar/img/image_not_found.jpg"
    shutil.copy(picture, settings.MEDIA_ROOT)


def save() -> None:
    from shop_products import save_products  # models can be imported only once Django is set up

    save_products(json.load(sys.stdin))
    call_command("rebuild_index", interactive=False, verbosity=0)


def serve(port: str) -> None:
    import shop_cards

    shop_cards.install()
    make_server("127.0.0.1", int(port), get_wsgi_application(), Server).serve_forever()


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "shop_settings"
    django.setup()
    verb, *arguments = sys.argv[1:]
    {"install": install, "save": save, "serve": serve}[verb](*arguments)
