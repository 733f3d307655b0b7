import sys
from argparse import ArgumentParser, Namespace

from django.conf import settings
from gunicorn.app import wsgiapp

from collectors.malloc import limit_malloc_arenas
from monitoring.core.commands import PeakholdCommand


class Command(PeakholdCommand):
    help = "Serves the pages and the API with gunicorn. `peakhold serve` runs it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("bind", metavar="HOST:PORT")
        parser.add_argument("allowed_hosts", metavar="ALLOWED_HOST", nargs="*")

    def run(self, options: Namespace) -> None:
        settings.ALLOWED_HOSTS = [*settings.ALLOWED_HOSTS, *options.allowed_hosts]
        limit_malloc_arenas()
        sys.argv[1:] = [
            *("config.wsgi", "--bind", options.bind, "--log-level", "warning"),
            *("--workers", "2", "--threads", "4", "--preload", "--graceful-timeout", "2"),
            *("--limit-request-line", "8190"),  # its maximum: a filter may list many hosts
            *("--config", "python:config.gunicorn"),
        ]
        wsgiapp.run()
