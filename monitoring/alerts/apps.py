from django.apps import AppConfig


class AlertsConfig(AppConfig):
    name = "monitoring.alerts"

    def ready(self) -> None:
        from monitoring.alerts import receivers  # noqa: F401  (it needs the loaded models)
