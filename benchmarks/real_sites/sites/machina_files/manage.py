"""Runs in the forum's own environment: `install` or `change` with JSON, or `serve PORT`."""

import json
import os
import sys
from wsgiref.simple_server import WSGIServer, make_server

import django
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application


class Server(WSGIServer):
    # It answers one request at a time, and the default would refuse those that wait.
    request_queue_size = 128


def install() -> None:
    import board_changes  # models can be imported only once Django is set up

    call_command("migrate", verbosity=0)
    board_changes.admit_guests()
    change()


def change() -> None:
    import board_changes

    board_changes.apply(json.load(sys.stdin))


def serve(port: str) -> None:
    from machina.apps.forum_conversation.receivers import update_topic_counter
    from machina.apps.forum_conversation.signals import topic_viewed

    def count_view(request, **arguments):
        """The add-on must meet the same counters whether stock's run was made or was kept."""
        if "stock, day" not in request.headers.get("User-Agent", ""):
            update_topic_counter(request=request, **arguments)

    topic_viewed.disconnect(update_topic_counter)
    topic_viewed.connect(count_view)
    make_server("127.0.0.1", int(port), get_wsgi_application(), Server).serve_forever()


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "board_settings"
    django.setup()
    verb, *arguments = sys.argv[1:]
    {"install": install, "change": change, "serve": serve}[verb](*arguments)
