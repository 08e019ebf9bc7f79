"""An audit as one page, which loads nothing from elsewhere."""

import collections
import datetime
import pathlib
import secrets

import jinja2

from clr_scheduler.common import output_file
from clr_scheduler.common import text
from clr_scheduler.labels import system_vector
from clr_scheduler.operations import report as audit_report
from clr_scheduler.operations import tenant_report
from clr_scheduler.placement import tenants

#: The most rows that a table has.
ROWS = 1000
#: Degrees between two shards' colours. It keeps near numbers far apart.
_HUE_STEP = 137.5


def save(path: pathlib.Path, report: audit_report.Report) -> None:
    """Write an audit's page, which only its owner can read."""
    by_label = _tiles(report)
    _write(
        path,
        'audit.html',
        report.view.cloud.taken,
        report=report,
        view=report.view,
        by_label=sorted(by_label.items(), key=lambda pair: -len(pair[1])),
        hue=_hue,
        mixed_remedy=audit_report.MIXED_REMEDY,
        nonce=secrets.token_hex(16),
    )


def save_for_tenant(
    path: pathlib.Path, report: tenant_report.TenantReport
) -> None:
    """Write the page that one tenant may see."""
    _write(path, 'tenant.html', report.taken, report=report, nonce=None)


def _tiles(report: audit_report.Report) -> dict[str, list[dict[str, object]]]:
    """Describe each node under its label. Those of a shard stand together."""
    view, tenancy = report.view, report.tenancy
    numbers = {e.project: n for n, e in enumerate(report.exposures[:ROWS])}
    faults = collections.Counter(
        (f.server.host, f.server.node) for f in report.findings
    )
    loads = system_vector.load(view.usage.used(), view.usage.capacity())
    held = dict.fromkeys(report.rows, tenants.EMPTY)
    if report.shards is not None:
        held = {row: int(tenancy.host_shards[row]) for row in report.rows}

    by_label = collections.defaultdict(list)
    for row in sorted(held, key=lambda r: (held[r] == tenants.EMPTY, held[r])):
        node, shard = view.nodes[row], held[row]
        projects = {each.project for each in view.on(node)}
        # A dedicated project's number is a hash of the key.
        dedicated = shard >= tenants.FIRST_DEDICATED
        by_label[view.describe(node.host)].append(
            {
                'node': node,
                'load': min(round(100 * float(loads[row])), 100),
                'instances': len(view.on(node)),
                'projects': len(projects),
                'numbers': sorted(
                    numbers[p] for p in projects if p in numbers
                ),
                'shard': None if shard < 0 or dedicated else shard,
                'dedicated': dedicated,
                'mixed': shard <= tenants.MIXED,
                'findings': faults[node.host, node.name],
            }
        )
    return by_label


def _hue(shard: int) -> int:
    return round(shard * _HUE_STEP) % 360


def _write(
    path: pathlib.Path, template: str, taken: int, **values: object
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=lambda v: text.printable(v) if isinstance(v, str) else v,
    )
    environment.filters['utc'] = _utc
    page = environment.get_template(template).render(
        values, taken=taken, rows=ROWS
    )
    output_file.write(path, page.encode())


def _utc(seconds: int) -> str:
    time = datetime.datetime.fromtimestamp(seconds, datetime.UTC)
    return time.strftime('%Y-%m-%d %H:%M UTC')
