"""The fsspec file system for each kind of URL: one for all the threads of a process."""

import functools
import os
import threading
from typing import Any

SILENT_SECONDS = 60
_LOCK = threading.Lock()


def _defaults(scheme: str) -> dict[str, Any]:
    if scheme == "s3":  # s3fs retries too; a listing that is kept goes stale in a cluster's worker
        retries = {"total_max_attempts": 2}
        return {"use_listings_cache": False, "config_kwargs": {"retries": retries}}
    if scheme == "gs":
        return {"use_listings_cache": False}
    if scheme == "https":
        import aiohttp

        timeout = aiohttp.ClientTimeout(sock_connect=SILENT_SECONDS, sock_read=SILENT_SECONDS)
        # Offsets count in the stored bytes, and a signature holds for one spelling of a URL.
        verbatim = {"auto_decompress": False, "requote_redirect_url": False}
        return {"client_kwargs": {"trust_env": True, "timeout": timeout, **verbatim}}
    return {}


@functools.cache
def _filesystem(scheme: str, process: int) -> Any:
    import fsspec

    protocols = fsspec.get_filesystem_class(scheme).protocol
    options: dict[str, Any] = _defaults(scheme) | {"skip_instance_cache": True}
    for protocol in [protocols] if isinstance(protocols, str) else protocols:
        for key, value in fsspec.config.conf.get(protocol, {}).items():
            options[key] = options.get(key, {}) | value if isinstance(value, dict) else value
    made = fsspec.filesystem(scheme, **options)
    if scheme == "s3" and not made.anon and not _has_credentials(made):
        return fsspec.filesystem(scheme, **(options | {"anon": True}))
    if scheme == "https":
        fsspec.asyn.sync(made.loop, made.set_session)
    return made


def _has_credentials(s3: Any) -> bool:
    """Without any, a public bucket can still be read."""
    from fsspec.asyn import sync

    s3.connect()
    return bool(s3.key or s3.client_kwargs.get("aws_access_key_id")) or (
        sync(s3.loop, s3.session.get_credentials) is not None
    )


def filesystem(scheme: str) -> Any:
    with _LOCK:
        return _filesystem({"http": "https", "gcs": "gs"}.get(scheme, scheme), os.getpid())


def forget() -> None:
    """The next request takes its endpoint and credentials from the environment again."""
    _filesystem.cache_clear()
