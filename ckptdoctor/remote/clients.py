"""The fsspec file system for each kind of URL: one for all the threads of a process."""

import functools
import os
import threading
from typing import Any

from ckptdoctor.remote import retries

SILENT_SECONDS = 60
_LOCK = threading.Lock()


def _defaults(scheme: str) -> dict[str, Any]:
    if scheme == "s3":  # s3fs retries too; a listing that is kept goes stale in a cluster's worker
        tries = {"total_max_attempts": 2}
        return {"use_listings_cache": False, "config_kwargs": {"retries": tries}}
    if scheme == "gs":
        import aiohttp

        hooks = aiohttp.TraceConfig()
        hooks.on_request_end.append(retries.wait_for_gcs)
        return {"use_listings_cache": False, "session_kwargs": {"trace_configs": [hooks]}}
    if scheme == "https":
        import aiohttp

        timeout = aiohttp.ClientTimeout(sock_connect=SILENT_SECONDS, sock_read=SILENT_SECONDS)
        # Offsets count in the stored bytes, and a signature holds for one spelling of a URL.
        verbatim = {"auto_decompress": False, "requote_redirect_url": False}
        return {"client_kwargs": {"trust_env": True, "timeout": timeout, **verbatim}}
    return {}


@functools.cache
def _filesystem(scheme: str, by_version: bool, process: int) -> Any:
    import fsspec

    protocols = fsspec.get_filesystem_class(scheme).protocol
    options: dict[str, Any] = _defaults(scheme) | {"skip_instance_cache": True}
    for protocol in [protocols] if isinstance(protocols, str) else protocols:
        for key, value in fsspec.config.conf.get(protocol, {}).items():
            options[key] = options.get(key, {}) | value if isinstance(value, dict) else value
    if scheme in ("s3", "gs"):  # only on demand, as listing versions takes another permission
        options["version_aware"] = by_version
    made = fsspec.filesystem(scheme, **options)
    if scheme == "s3" and not made.anon and not _has_credentials(made):
        made = fsspec.filesystem(scheme, **(options | {"anon": True}))
    if scheme == "s3":
        made.s3.meta.events.register_first("needs-retry.s3", retries.wait_for_s3)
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


def filesystem(scheme: str, by_version: bool = False) -> Any:
    """With `by_version`, a path may name a version of an object."""
    scheme = {"http": "https", "gcs": "gs"}.get(scheme, scheme)
    with _LOCK:
        return _filesystem(scheme, by_version, os.getpid())
