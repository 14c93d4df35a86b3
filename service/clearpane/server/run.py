"""Runs the application under uvicorn, for `clearpane serve`."""

import logging
import math
import signal
import socket
import sys
from ipaddress import ip_address

import uvicorn
from fastapi import FastAPI

from clearpane.results.errors import BadParameterError
from clearpane.server.allocator import limit_malloc_arenas
from clearpane.server.app import create_app
from clearpane.server.connection_limits import create_protocol_classes
from clearpane.server.logs import configure_json_logging, log_event
from clearpane.server.reloader import Reloader
from clearpane.server.settings import Settings

_KEEP_ALIVE_S = 75  # above the idle timeout of common clients and proxies, so that they close the connection first


def run_server(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT, then complete the accepted requests. SIGHUP reloads the models.

    Raises:
        ClearpaneError: The address is unavailable, or a model cannot be loaded.
    """
    limit_malloc_arenas()
    configure_json_logging(settings.log_level)
    reloader = Reloader()
    with bind_socket(settings) as listener:  # first, so that a port in use is reported before a model is loaded
        app = create_app(settings)
        # uvicorn raises the signal again when it has finished, which would make a graceful shutdown exit with an error.
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda *_: sys.exit(0))
        server = create_uvicorn_server(app, settings)
        listener.listen()
        _log_startup(app, settings, listener)
        with reloader.run(app.state.service):
            server.run([listener])


def bind_socket(settings: Settings) -> socket.socket:
    """Return a bound socket, which refuses connections until `listen` is called.

    Raises:
        BadParameterError: `settings.host` and `settings.port` cannot be bound.
    """
    try:
        addresses = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, socket_type, protocol, _, address = addresses[0]
        listener = socket.socket(family, socket_type, protocol)
        if sys.platform != "win32":  # where it would let two servers share the port
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise BadParameterError(
            f"cannot listen on {settings.host}:{settings.port} ({error.strerror}): choose another --host or --port"
        ) from error
    return listener


def create_uvicorn_server(app: FastAPI, settings: Settings) -> uvicorn.Server:
    """Return a server for `app` that enforces the connection limits of `settings`."""
    http_protocol, websocket_protocol = create_protocol_classes(settings)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=math.ceil(settings.timeout_s),
        http=http_protocol,
        ws=websocket_protocol,
        ws_max_size=settings.max_request_bytes,
        ws_per_message_deflate=False,  # images are compressed already
    )
    return uvicorn.Server(config)


def _log_startup(app: FastAPI, settings: Settings, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    if not settings.api_key and not ip_address(host).is_loopback:
        log_event(
            logging.WARNING, f"anyone who can reach {host} may use this server: set CLEARPANE_API_KEY to limit that"
        )
    models = app.state.service.list_models()
    if settings.threads and all(model.device != "cpu" for model in models):
        log_event(logging.WARNING, f"--threads={settings.threads} has no effect, because no model runs on the CPU")
    if settings.max_buffered_mib < settings.max_request_mib:
        log_event(
            logging.WARNING,
            f"--max-buffered-mib={settings.max_buffered_mib:g} is raised to "
            f"--max-request-mib={settings.max_request_mib:g}, so that one request fits",
        )
    summary = ", ".join(f"{model.name}@{model.weights_hash} on {model.device} in {model.precision}" for model in models)
    log_event(logging.INFO, f"serving {summary} at {url}", url=url)
