"""The URL configuration of the share listener."""

from monitoring.sharing import urls
from monitoring.sharing.views import public

urlpatterns = urls.public_urlpatterns
handler400 = public.handle_bad_request
handler404 = public.handle_not_found
handler500 = public.handle_server_error
