"""Django's settings. What an operator may change is in `environment.py`."""

from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from django.http.request import split_domain_port
from django.utils.csp import CSP

from config import data_directory, databases
from config.environment import SETTING_NAMES as SETTING_NAMES
from config.environment import read_environment_settings
from monitoring.core import data_format

_environment = read_environment_settings()
# Ninja's files are located here, since installing it as an app would slow every command's start.
NINJA_DIR = Path(str(getattr(find_spec("ninja"), "origin", ""))).parent

DEMO = _environment.demo
DATABASE_URL = _environment.database_url
BROKER_URL = _environment.broker_url
ZONE = _environment.zone
LISTEN = _environment.listen
URL = _environment.url
SHARE_URL = _environment.share_url
SHARE_LISTEN = _environment.share_listen
ONLY_SHARES = _environment.only_shares
TRUSTED_PROXIES = _environment.trusted_proxies
USER_HEADER = _environment.user_header
GROUPS_HEADER = _environment.groups_header
TRAP_LISTEN = _environment.trap_listen
TRAP_COMMUNITIES = _environment.trap_communities
FLOW_LISTEN = _environment.flow_listen
FLOW_ALLOW = _environment.flow_allow
FLOW_AS_FILE = _environment.flow_as_file and _environment.flow_as_file.expanduser().resolve()
FLOW_DNS = _environment.flow_dns
FLOW_RETENTION_SETTINGS = _environment.flow_retention_settings
CHARTS = _environment.charts
DATA_DIR = _environment.resolved_data_dir
STATE_DIR = _environment.state_dir
# Shared with the demo, so that it is fetched once.
VENDOR_DIR = DATA_DIR / "vendor"

data_directory.create_private_directories(DATA_DIR, STATE_DIR)
data_format.check_version(STATE_DIR, str(STATE_DIR))
SECRET_KEY = data_directory.load_key(STATE_DIR, "django")
CREDENTIALS_KEY = data_directory.load_key(STATE_DIR, "credentials", allow_create=not ZONE)

DEBUG = False
_public_url = urlsplit(SHARE_URL if ONLY_SHARES else URL)
ALLOWED_HOSTS = [
    *_environment.allowed_hosts,
    *filter(None, [split_domain_port(_public_url.netloc)[0]]),
]
FORCE_SCRIPT_NAME = _public_url.path or None
CSRF_TRUSTED_ORIGINS = (
    [f"{_public_url.scheme}://{_public_url.netloc}"] if _public_url.netloc else []
)
SESSION_COOKIE_SECURE = _public_url.scheme == "https"
CSRF_COOKIE_SECURE = SESSION_COOKIE_SECURE
SESSION_COOKIE_PATH = f"{_public_url.path}/"
CSRF_COOKIE_PATH = SESSION_COOKIE_PATH
ROOT_URLCONF = "config.share_urls" if ONLY_SHARES else "config.urls"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
USE_I18N = False
TIME_ZONE = "UTC"
DISPLAY_ZONE = _environment.time_zone

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "axes",
    "config",
    "monitoring.core",
    "monitoring.accounts",
    "monitoring.inventory",
    "monitoring.events",
    "monitoring.timeseries",
    "monitoring.polling",
    "monitoring.graphs",
    "monitoring.traffic",
    "monitoring.paths",
    "monitoring.alerts",
    "monitoring.health",
    "monitoring.incidents",
    "monitoring.reports",
    "monitoring.sharing",
    "monitoring.history",
    "monitoring.operations",
    "monitoring.cluster",
    "monitoring.demo",
]

DATA_UPLOAD_MAX_MEMORY_SIZE = 6 << 20  # `limit_body_size` also applies it to files
DATA_UPLOAD_MAX_NUMBER_FIELDS = 20_000  # each member of a group is a field
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "config.middleware.disable_caching",
    "config.middleware.limit_body_size",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "monitoring.accounts.middleware.PermissionMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "config.middleware.InputErrorMiddleware",
    "axes.middleware.AxesMiddleware",
]

SECURE_CSP = {
    "default-src": [CSP.NONE],
    "script-src": [CSP.SELF],
    "style-src": [CSP.SELF],
    "img-src": [CSP.SELF],
    "connect-src": [CSP.SELF],
    "form-action": [CSP.SELF],
    "base-uri": [CSP.NONE],
    "frame-ancestors": [CSP.NONE],
}

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [Path(__file__).resolve().parent.parent / "templates", NINJA_DIR / "templates"],
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "config.context_processors.get_site_context",
            ],
            "builtins": ["django.templatetags.static", "monitoring.core.templatetags.formatting"],
        },
    }
]

DATABASES = {
    "default": databases.build_postgresql_settings(DATABASE_URL, is_remote=bool(ZONE))
    if DATABASE_URL
    else databases.build_sqlite_settings(STATE_DIR / data_format.DATABASE_FILE)
}
BROKER_FILE = STATE_DIR / "broker.sqlite3"

LOGIN_URL = "sign-in"
LOGIN_REDIRECT_URL = "home"
LOGOUT_REDIRECT_URL = "sign-in"
AUTHENTICATION_BACKENDS = [
    "monitoring.accounts.backends.LockoutBackend",
    "monitoring.accounts.backends.ProxyUserBackend",
]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = 0.25  # hours
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_CLIENT_IP_CALLABLE = "monitoring.accounts.remote_user.get_client_address"
AXES_LOCKOUT_TEMPLATE = "accounts/locked_out.html"
AXES_RESET_ON_SUCCESS = True
AXES_DISABLE_ACCESS_LOG = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
# Cookies ignore the port, so the demo's must not replace those of a real site beside it.
SESSION_COOKIE_NAME = "peakhold_demo" if DEMO else "peakhold"
CSRF_COOKIE_NAME = f"{SESSION_COOKIE_NAME}_csrf"
CSRF_COOKIE_HTTPONLY = True
SESSION_ENGINE = "monitoring.accounts.sessions"
SESSION_COOKIE_AGE = 90 * 86400  # for wall screens; Django's default is two weeks

STATIC_URL = f"{_public_url.path}/static/"
STATICFILES_DIRS = [
    Path(__file__).resolve().parent.parent / "monitoring" / "static",
    NINJA_DIR / "static",
]
WHITENOISE_USE_FINDERS = True
WHITENOISE_ALLOW_ALL_ORIGINS = False

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "plain": {
            "class": "config.log_formatters.RedactingFormatter",
            "format": "%(asctime)sZ %(levelname)s %(name)s: %(message)s",
        }
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"django.request": {"level": "ERROR"}, "axes": {"level": "ERROR"}},
}
