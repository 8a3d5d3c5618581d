"""The example's search index, run by its own commands on a small manual."""

import os
import subprocess
import sys
from pathlib import Path

import docsearch

MANUAL = {
    "/docs/kettle": {
        "Descaling": "Fill the kettle with vinegar, and leave it overnight to dissolve the chalk.",
        "Boiling": "Close the lid and press the switch. The lamp goes out when the water is hot.",
    },
    "/docs/bicycle": {
        "Punctures": "Take the tube out of the tyre, find the hole, and glue a patch over it.",
        "Brakes": "Tighten the cable until the pads sit a finger's width from the rim.",
    },
    "/docs/garden": {
        "Roses": "Cut the stems back in February, just above a bud that points outwards.",
    },
}


def publish(site, manual):
    site.links("/docs/", manual)
    for path, sections in manual.items():
        main = "".join(f"<h2>{heading}</h2><p>{text}</p>" for heading, text in sections.items())
        site.page(path, f"<html><title>{path}</title><body><main>{main}</main></body></html>")


class Docsearch:
    def __init__(self, folder, site, **environment):
        self.folder, self.site = folder, site
        paths = [str(Path(docsearch.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
        self.environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | environment

    def run(self, *arguments):
        return subprocess.run(
            [sys.executable, "-m", "docsearch", *arguments],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    def index(self):
        done = self.run("index", f"{self.site.url}/docs/", "-s", "FEDFRESH_FULL=True")
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def headings(self, query):
        done = self.run("search", query)
        assert done.returncode == 0, done.stderr
        return [found.partition("\n")[0] for found in done.stdout.split("\n\n") if found]


def edited_manual():
    """One section is rewritten, one is deleted, and one page is no longer linked."""
    kettle = MANUAL["/docs/kettle"] | {"Descaling": "Use lemon juice to dissolve the chalk in it."}
    bicycle = {"Punctures": MANUAL["/docs/bicycle"]["Punctures"]}
    return {"/docs/kettle": kettle, "/docs/bicycle": bicycle}
