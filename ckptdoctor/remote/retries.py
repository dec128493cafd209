"""How long to wait for a busy server, by its `Retry-After` header."""

import asyncio
import re
from collections.abc import Mapping
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from typing import Any

from ckptdoctor.remote.failures import BUSY, Failure

PASSING_STATUSES = (429, 500, 502, 503, 504)
LONGEST_WAIT = 60  # seconds
MOST_S3_TRIES = 3


def _date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=timezone.utc)


def asked_wait(status: int, headers: Mapping[str, str]) -> float | None:
    """The seconds until the next try; None if the answer asks for none. Raises past the cap."""
    if status not in PASSING_STATUSES:
        return None
    asked = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked):
        seconds = float(asked)
    elif until := _date(asked):
        # The server's clock may differ from ours.
        now = _date(headers.get("Date", "")) or datetime.now(timezone.utc)
        seconds = max(0.0, (until - now).total_seconds())
    else:
        return None
    if seconds > LONGEST_WAIT:
        raise Failure(
            f"the server asks for a wait of more than {LONGEST_WAIT} seconds; try again later "
            f"(HTTP {status}, Retry-After: {asked[:40]})"
        )
    return seconds


def wait_for_s3(response: Any, attempts: int, **others: Any) -> float | None:
    """A handler of botocore's event `needs-retry`. None leaves the decision to botocore."""
    if response is None:
        return None
    answer, _ = response
    seconds = asked_wait(answer.status_code, answer.headers)
    if seconds is not None and attempts >= MOST_S3_TRIES:
        raise Failure(f"{BUSY} (HTTP {answer.status_code})")  # or s3fs would start over
    return seconds


async def wait_for_gcs(session: Any, context: Any, request: Any) -> None:
    """A handler of aiohttp's `on_request_end`. It holds the answer back, and gcsfs tries again."""
    await asyncio.sleep(asked_wait(request.response.status, request.response.headers) or 0)
