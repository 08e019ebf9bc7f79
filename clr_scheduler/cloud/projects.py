"""List projects, under names that tell them apart."""

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import state
from clr_scheduler.common import exception


def read(api: cloud_api.Api) -> tuple[dict[str, str], dict[str, str]]:
    """Return each project's name and its parent, by ID."""
    listed = _listing(api, 'projects')
    names = {key: each['name'] for key, each in listed.items()}
    parents = {
        key: parent
        for key, each in listed.items()
        if (parent := each.get('parent_id') or each.get('domain_id'))
    }
    domains = {}
    if len(set(names.values())) < len(names):
        try:
            domains = _listing(api, 'domains')
        except cloud_api.ApiError as error:
            if error.status != 403:
                raise
    domain_names = {key: each['name'] for key, each in domains.items()}
    return state.told_apart(names, parents, domain_names), parents


def _listing(api: cloud_api.Api, kind: str) -> dict[str, cloud_api.Json]:
    found: dict[str, cloud_api.Json] = {}
    marker = ''
    while True:
        page = api.identity(f'{kind}{marker}')
        before = len(found)
        found |= {each['id']: each for each in page[kind]}
        if not (page.get('truncated') or page.get('links', {}).get('next')):
            return found
        if not page[kind]:
            return found
        if len(found) == before:
            raise exception.ClrError(
                f'Keystone cuts its list of {kind} short. Raise list_limit '
                f'in keystone.conf.'
            )
        marker = f'?marker={page[kind][-1]["id"]}'
