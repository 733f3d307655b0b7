from django.apps import AppConfig


class ReportsConfig(AppConfig):
    name = "monitoring.reports"

    def ready(self) -> None:
        from monitoring.reports import receivers  # noqa: F401  (it needs the loaded models)
