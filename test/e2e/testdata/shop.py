"""A Django shop in one file, with the settings that Django's deployment checklist asks for behind a proxy."""

from django.conf import settings

settings.configure(
    SECRET_KEY="only for tests",
    ALLOWED_HOSTS=["shop.example.com"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=[f"django.contrib.{name}" for name in "admin auth contenttypes sessions messages staticfiles".split()],
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "whitenoise.middleware.WhiteNoiseMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}],
    SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
    STATIC_URL="/static/",
    WHITENOISE_USE_FINDERS=True,
    SECURE_PROXY_SSL_HEADER=("HTTP_X_FORWARDED_PROTO", "https"),
    SECURE_SSL_REDIRECT=True,
    CSRF_COOKIE_SECURE=True,
    USE_I18N=False,
    TIME_ZONE="UTC",
    LOGGING={
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {"stderr": {"class": "logging.StreamHandler"}},
        "root": {"handlers": ["stderr"], "level": "ERROR"},
    },
)

from django.core.asgi import get_asgi_application

# The imports that follow need the apps to be loaded.
pages = get_asgi_application()

from channels.generic.websocket import AsyncWebsocketConsumer
from channels.routing import ProtocolTypeRouter, URLRouter
from channels.security.websocket import AllowedHostsOriginValidator
from django.contrib import admin
from django.http import HttpResponse
from django.middleware.csrf import get_token
from django.urls import path


def visitor(request):
    # request.headers would spell api_key and api-key alike.
    api_key = dict(request.scope["headers"]).get(b"api_key", b"").decode()
    client = request.headers["X-Forwarded-For"]
    return HttpResponse(f"client={client} url={request.build_absolute_uri()} api_key={api_key}")


def order(request):
    if request.method == "POST":
        return HttpResponse("ordered " + request.POST["item"])
    return HttpResponse(f'<form method="post"><input name="csrfmiddlewaretoken" value="{get_token(request)}"></form>')


class Chat(AsyncWebsocketConsumer):
    async def receive(self, text_data):
        client = dict(self.scope["headers"])[b"x-forwarded-for"].decode()
        await self.send(f"{client} said {text_data}")


urlpatterns = [path("", visitor), path("order", order), path("admin/", admin.site.urls)]

application = ProtocolTypeRouter({
    "http": pages,
    "websocket": AllowedHostsOriginValidator(URLRouter([path("chat", Chat.as_asgi())])),
})
