"""Run simulations on all cores, and sum them up with confidence intervals."""

from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Sequence
from concurrent import futures
import dataclasses
import itertools
import multiprocessing
from typing import Any
from typing import NamedTuple

from scipy import stats

from clr_scheduler.analysis import attackers
from clr_scheduler.analysis import odds
from clr_scheduler.analysis import outcomes
from clr_scheduler.analysis import policies
from clr_scheduler.analysis import simulation
from clr_scheduler.common import exception


class Variant(NamedTuple):
    """A policy with one value of λ."""

    policy: str
    #: None for a policy that has no such setting.
    open_hosts: int | None


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A share of the trials, and Wilson's 95% interval around it."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, hits: int, trials: int) -> 'Estimate':
        """Estimate a chance from the number of trials that were hits."""
        low, high = stats.binomtest(hits, trials).proportion_ci(
            method='wilson'
        )
        return cls(hits / trials, float(low), float(high))


@dataclasses.dataclass(frozen=True)
class Risk:
    """How often one attacker achieved each kind of co-location."""

    trials: int
    single: Estimate
    fractional: Estimate
    complete: Estimate
    #: The share of the trials in which he or the victim spilled.
    spilled: float


@dataclasses.dataclass(frozen=True)
class Result:
    """The cost and the risks of one variant, over all its runs."""

    policy: str
    open_hosts: int | None
    #: Server-time over its lower bound. None if nothing ever ran.
    cost: float | None
    #: The share of the workload's launches that found no room.
    refused: float
    #: The same for its moves and resizes.
    moves_refused: float | None
    #: The same for the members that its affinity groups add later.
    members_refused: float | None
    #: The same for victims, who then are in no trial.
    victims_refused: float
    #: The share of the workload's builds that a faulty host aborted.
    failed_builds: float
    #: The vCPUs in use a core on the busiest hosts, as a mean over time.
    vcpus_per_core: float | None
    victim_hosts: float | None
    #: The share of a victim's VMs that are on its busiest host.
    busiest_host_share: float | None
    #: The share of the workload's launches that spilled, after the warm-up.
    spills: float
    #: The share of its affinity groups with no room for one more member.
    stuck_groups: float | None
    #: The part of the fleet that the load needs at the least.
    load: float | None
    #: An attacker who finished no trial is left out.
    attackers: dict[str, Risk]

    def worst(
        self, goal: str, many_accounts: bool
    ) -> tuple[str, Estimate] | None:
        """Return the most successful attacker of a kind, if any was tried."""
        return max(
            (
                (name, getattr(risk, goal))
                for name, risk in self.attackers.items()
                if attackers.ATTACKERS[name].many_accounts == many_accounts
            ),
            key=lambda pair: pair[1].value,
            default=None,
        )


def list_variants(
    policy_names: Collection[str], open_hosts: Collection[int]
) -> list[Variant]:
    """Return the named policies, each with every λ if it takes one."""
    sizes = sorted(set(open_hosts))
    return [
        Variant(name, size)
        for name in policies.POLICIES
        if name in policy_names
        for size in (sizes if name in policies.USING_OPEN_HOSTS else [None])
    ]


def compare(
    experiment: simulation.Experiment | list[simulation.Experiment],
    variants: Sequence[Variant],
    attacker_names: Sequence[str],
    seeds: Sequence[int],
    fraction: float,
    cores: int,
    progress: Callable[[float], object] | None = None,
) -> list[Result]:
    """Simulate each variant with each seed, and return a result for each.

    Several experiments must differ only in their workload, and are pooled.
    ``progress`` is called now and then with the part that is done.
    """
    parts = experiment if isinstance(experiment, list) else [experiment]
    # Under one seed, all parts would put the same victims in the same shards.
    runs = [
        (part, seed + part * len(seeds))
        for part in range(len(parts))
        for seed in seeds
    ]
    alone = [name for name in attacker_names if _changes_cloud(name, parts[0])]
    replays = _replays(
        attacker_names, alone, cores // (len(variants) * len(runs))
    )
    # The plugin's policies come last and take longest, so they start first.
    jobs = list(itertools.product(variants[::-1], runs, replays))
    done = multiprocessing.RawArray('d', len(jobs))
    pool = futures.ProcessPoolExecutor(
        min(cores, len(jobs)),
        initializer=_init_worker,
        initargs=(parts, done),
    )
    try:
        running = [
            pool.submit(_run, n, variant, names, *run)
            for n, (variant, run, names) in enumerate(jobs)
        ]
        while futures.wait(running, timeout=0.2).not_done:
            if progress:
                progress(sum(done) / len(jobs))
        finished = [each.result() for each in running]
        # Left to itself, this can race with Python's exit and print an error.
        pool.shutdown()
    except futures.BrokenExecutor:
        raise exception.ClrError(
            'A worker was killed, most likely for lack of memory. Use fewer '
            '--jobs, or a --part of the workload.'
        ) from None
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return [
        _summarize(
            variant,
            [
                (job[2], outcome)
                for outcome, job in zip(finished, jobs, strict=True)
                if job[0] == variant
            ],
            attacker_names,
            alone,
            odds.goals(parts[0].victim.count, fraction),
        )
        for variant in variants
    ]


def _changes_cloud(name: str, experiment: simulation.Experiment) -> bool:
    """Return whether an attacker needs a replay of his own."""
    attacker = attackers.ATTACKERS[name]
    # Anyone's builds can fail on a faulty host.
    return attacker.stays or attacker.aborts or experiment.faulty_hosts > 0


def _replays(
    names: Sequence[str], alone: Sequence[str], cores: int
) -> list[list[str]]:
    """Return the attackers of each replay of one run."""
    brief = [name for name in names if name not in alone]
    # With cores to spare, several replays share the brief attackers.
    splits = max(min(cores - len(alone), len(brief)), 1)
    return [brief[n::splits] for n in range(splits)] + [[n] for n in alone]


_worker: dict[str, Any] = {}


def _init_worker(parts: list[simulation.Experiment], done: Any) -> None:
    _worker.update(parts=parts, done=done)


def _run(
    job: int,
    variant: Variant,
    attacker_names: Sequence[str],
    part: int,
    seed: int,
) -> outcomes.Outcome:
    experiment = _worker['parts'][part]
    if variant.open_hosts:
        experiment = dataclasses.replace(
            experiment,
            settings=dataclasses.replace(
                experiment.settings, open_hosts=variant.open_hosts
            ),
        )

    def record_progress(done: float) -> None:
        _worker['done'][job] = done

    return simulation.Simulation(
        experiment, variant.policy, attacker_names, seed
    ).run(record_progress)


def _summarize(
    variant: Variant,
    replays: list[tuple[list[str], outcomes.Outcome]],
    attacker_names: Sequence[str],
    alone: Collection[str],
    goals: dict[str, int],
) -> Result:
    risks = {}
    for name in attacker_names:
        if reached := [n for _, o in replays for n in o.reached.get(name, ())]:
            risks[name] = Risk(
                len(reached),
                **{
                    goal: Estimate.of(
                        sum(n >= least for n in reached), len(reached)
                    )
                    for goal, least in goals.items()
                },
                spilled=sum(o.spilled[name] for _, o in replays)
                / len(reached),
            )
    # The other figures are for the cloud that no attacker has changed.
    quiet = [o for names, o in replays if set(names).isdisjoint(alone)]

    def ratio(
        part: Callable[[outcomes.Outcome], float],
        whole: Callable[[outcomes.Outcome], float],
    ) -> float | None:
        total = sum(map(whole, quiet))
        # Rounded, so that the order of the sums does not show.
        return round(sum(map(part, quiet)) / total, 9) if total else None

    return Result(
        *variant,
        cost=ratio(lambda o: o.server_s, lambda o: o.least_server_s),
        refused=ratio(lambda o: o.refused, lambda o: o.launches) or 0,
        victims_refused=ratio(
            lambda o: o.victims - len(o.victim_hosts), lambda o: o.victims
        )
        or 0,
        moves_refused=ratio(lambda o: o.moves_refused, lambda o: o.moves),
        members_refused=ratio(
            lambda o: o.members_refused, lambda o: o.new_members
        ),
        failed_builds=ratio(lambda o: o.failed_builds, lambda o: o.builds)
        or 0,
        vcpus_per_core=ratio(lambda o: o.vcpus_per_core, lambda o: o.victims),
        victim_hosts=ratio(
            lambda o: sum(o.victim_hosts), lambda o: len(o.victim_hosts)
        ),
        busiest_host_share=ratio(
            lambda o: o.busiest_shares, lambda o: len(o.victim_hosts)
        ),
        spills=ratio(lambda o: o.spills, lambda o: o.measured_launches) or 0,
        stuck_groups=ratio(lambda o: o.stuck_groups, lambda o: o.groups),
        load=ratio(lambda o: o.least_server_s, lambda o: o.fleet_s),
        attackers=risks,
    )
