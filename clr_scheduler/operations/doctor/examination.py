"""Run the doctor's checks. One that can't run stops no other."""

from collections.abc import Callable
from collections.abc import Iterable
from collections.abc import Sequence
import pathlib

from clr_scheduler import placement
from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import deployment
from clr_scheduler.cloud import state
from clr_scheduler.cloud import survey
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.conf import options
from clr_scheduler.conf import startup
from clr_scheduler.labels import policy as label_policy
from clr_scheduler.operations.doctor import classes
from clr_scheduler.operations.doctor import files
from clr_scheduler.operations.doctor import finding
from clr_scheduler.operations.doctor import fleet
from clr_scheduler.operations.doctor import live
from clr_scheduler.operations.doctor import pools


class Examination:
    """Checks the scheduler's files at once, and then a cloud if asked."""

    def __init__(
        self,
        config_files: Sequence[str],
        config_folders: Sequence[str],
        policy_path: pathlib.Path | None,
    ) -> None:
        self.checked = ['configuration']
        self.findings: list[finding.Finding] = []
        #: Why each check that could not run failed, by its subject.
        self.failed: dict[str, str] = {}
        #: The files could be read, so the other checks have their settings.
        self.can_go_on = False
        try:
            self._check_files(config_files, config_folders, policy_path)
        except exception.InvalidConfiguration as error:
            self._note('start-up', error)

    def check_policy_alone(self) -> None:
        """Check what can be told of the policy without a cloud."""
        self.findings += files.check_policy(self._policy)

    def check_snapshot(self, cloud: state.Cloud) -> None:
        """Check a cloud's saved state."""
        self.checked.append('snapshot')
        self._check_state(cloud_view.View(cloud, self._policy))

    def check_cloud(
        self, api: cloud_api.Api, progress: cloud_api.Progress
    ) -> None:
        """Check a live cloud, with the calls that no snapshot records too."""
        view = cloud_view.View(survey.survey(api, progress), self._policy)
        self.checked.append('cloud')
        self._check_state(view)
        self._run('Keystone', live.keystone_access, self._conf, view)
        self._run('quotas', live.project_quotas, api, view.cloud, progress)
        self._run('recent builds', live.failing_hosts, api, progress)

    def _run(
        self,
        subject: str,
        check: Callable[..., Iterable[finding.Finding]],
        *args: object,
    ) -> None:
        try:
            for each in check(*args):
                self.findings.append(each)
        except exception.ClrError as error:
            self.failed[subject] = str(error)
        except Exception as error:
            self.failed[subject] = f'{error!r}. Please report that.'

    def _check_files(
        self,
        config_files: Sequence[str],
        config_folders: Sequence[str],
        policy_path: pathlib.Path | None,
    ) -> None:
        self._conf = deployment.read_conf(config_files, config_folders)
        if not deployment.found_files(self._conf):
            raise exception.ClrError(
                "There is no nova.conf here. Give the scheduler's with "
                '--config-file.'
            )
        self.findings += (
            finding.Finding.of('start-up', each)
            for each in deployment.mend_invalid(self._conf)
        )
        self._run('nova.conf', files.check_conf, self._conf)
        if self.failed or any(options.problems(self._conf)):
            return
        if settings := self._settings():
            self.findings += pools.check_shards(settings)
        if not policy_path:
            self._run(
                'the running scheduler', files.check_in_force, self._conf
            )
        self.checked.append('policy')
        try:
            policy = deployment.read_policy(self._conf, policy_path)
        except exception.InvalidConfiguration as error:
            self._note(files.policy_check(self._conf), error)
            return
        if not policy:
            self.checked.remove('policy')
        self._policy, self.can_go_on = policy or label_policy.Policy(), True
        self.findings += files.check_dedicated(self._conf, self._policy)
        self.findings += files.check_policy_place(self._conf)

    def _note(self, check: str, error: exception.InvalidConfiguration) -> None:
        self.findings += (
            finding.Finding.of(check, each) for each in error.problems
        )

    def _settings(self) -> placement.Settings | None:
        """Return the placement settings, unless only labels are in use."""
        if startup.is_labels_alone(self._conf):
            return None
        return options.settings(self._conf)

    def _check_state(self, view: cloud_view.View) -> None:
        conf, checks = self._conf, fleet.Checks(view)
        settings = self._settings()
        self._run('aggregates', checks.aggregates)
        self._run("hosts' labels", checks.unused_labels)
        self._run('projects', checks.projects)
        self._run('pools', checks.classes, settings)
        self._run('flavors', checks.flavors)
        self._run('instances', checks.refusals, startup.enforces_labels(conf))
        limit = conf.scheduler.max_placement_results
        self._run('the candidate limit', checks.candidate_limit, limit)
        if settings:
            self._run('empty hosts', pools.check_empty_hosts, view, settings)
            self._run(
                'weights', classes.check_aggregates, view.cloud.aggregates
            )
        if view.cloud.group_members != conf.quota.server_group_members:
            self._run('the default quota', checks.group_quota)
