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

#: The most rows that a table has.
ROWS = 1000


def save(path: pathlib.Path, report: audit_report.Report) -> None:
    """Write an audit's page, which only its owner can read."""
    view, findings, exposures = report.view, report.findings, report.exposures
    mixed = {(each.host, each.node) for each in report.mixed or ()}
    shown = exposures[:ROWS]
    numbers = {each.project: n for n, each in enumerate(shown)}
    faults = collections.Counter(
        (f.server.host, f.server.node) for f in findings
    )
    loads = system_vector.load(view.usage.used(), view.usage.capacity())

    by_label = collections.defaultdict(list)
    for node, load in zip(view.nodes, loads.tolist(), strict=True):
        projects = {each.project for each in view.on(node)}
        by_label[view.describe(node.host)].append(
            {
                'node': node,
                'load': min(round(100 * load), 100),
                'instances': len(view.on(node)),
                'projects': len(projects),
                'numbers': sorted(
                    numbers[p] for p in projects if p in numbers
                ),
                'mixed': (node.host, node.name) in mixed,
                'findings': faults[node.host, node.name],
            }
        )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=lambda v: text.printable(v) if isinstance(v, str) else v,
    )
    page = environment.get_template('audit.html').render(
        view=view,
        taken=datetime.datetime.fromtimestamp(view.cloud.taken, datetime.UTC),
        by_label=sorted(by_label.items(), key=lambda pair: -len(pair[1])),
        running=sum(bool(view.on(node)) for node in view.nodes),
        findings=findings,
        exposures=exposures,
        mixed=report.mixed,
        notes=report.notes,
        rows=ROWS,
        nonce=secrets.token_hex(16),
    )
    output_file.write(path, page.encode())
