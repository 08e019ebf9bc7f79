"""Stand between Nova's manager and its Placement client."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import contextvars
from typing import Any

from nova import context as nova_context

from clr_scheduler.nova_adapter.fast import claims

Claims = claims.OneByOne | claims.Joint

_CLAIMS = contextvars.ContextVar[Claims]('claims')


@contextlib.contextmanager
def claiming(
    how: Claims, context: nova_context.RequestContext
) -> Iterator[None]:
    """Have the claims that Nova makes in this thread go through ``how``.

    Nova gives them back only after a refusal. This does after an error too.
    """
    token = _CLAIMS.set(how)
    try:
        yield
    except Exception:
        how.abandon(context)
        raise
    finally:
        _CLAIMS.reset(token)


class Client:
    """Nova's client, but that it puts off queries and hands on claims."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def get_allocation_candidates(
        self, context: nova_context.RequestContext, resources: Any
    ) -> tuple[list[Any], dict[str, None], None]:
        """Ask nothing yet, and pass the query on in place of the summaries.

        Nova merges those of all its queries, and gives them to ``_schedule``.
        It would not get that far with no allocation request.
        """
        return [{'allocations': {}}], {resources.to_querystring(): None}, None

    def claim_resources(self, *args: Any, **kwargs: Any) -> bool:
        """Claim for one instance, now or with the rest of its batch."""
        return _CLAIMS.get().claim(*args, **kwargs)

    def delete_allocation_for_instance(
        self, *args: Any, **kwargs: Any
    ) -> None:
        """Give back one instance's claim."""
        _CLAIMS.get(claims.OneByOne(())).release(*args, **kwargs)
