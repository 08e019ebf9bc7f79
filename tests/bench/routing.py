"""Measure what routing loses by blurred vectors, on simulated clouds.

Four clouds of 5 to 40 hosts are each busiest at another time of day. A gateway
routes 20 tasks an hour among them for a week, by its real rule.
"""

import argparse
import itertools
import math
import pathlib
import random
import types
from unittest import mock

import numpy as np

from clr_scheduler.cli import output
from clr_scheduler.federation import config
from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.federation import vectors
from clr_scheduler.federation.children import blurring
from clr_scheduler.federation.gateway import routing

HOST = np.array([64, 262144, 2000])
HOSTS = 5, 10, 20, 40
SIZES = [(n, n * 4096, n * 20) for n in (1, 2, 2, 4, 4, 8, 16)]
DAY, PAUSE, LIFETIME = 86400, 180, 7200
#: How far each cloud's own load swings around its mean, each day.
SWING = 0.15
VIEWS = 'exact', 'blurred', 'none'
PEER = config.Peer('peer', b'', limits=config.Limits(share=1))
SETTINGS = config.Settings(
    key=pathlib.Path(), database='', children={}, peers={'peer': PEER}
)


class Cloud:
    """Hosts with their own tenants, and the child that stands for them."""

    fresh = True

    def __init__(self, hosts, packs, view, seed):
        self.free, self.own = np.tile(HOST, (hosts, 1)), []
        self.packs, self.view, self.seed = packs, view, seed
        self.rng, self.is_blurred = random.Random(seed), view == 'blurred'
        self.blur = blurring.Blur(SETTINGS.usage_seconds, {}, lambda _: None)

    def place(self, size):
        rows = np.flatnonzero((self.free >= size).all(axis=1))
        if not len(rows):
            return None
        pick = np.argmin if self.packs else np.argmax
        row = rows[pick(self.free[rows, 0])]
        self.free[row] -= size
        return row, size

    def delete(self, row, size):
        self.free[row] += size

    def follow(self, load):
        """End one own instance, and launch or end others to reach a load."""
        wanted = load * HOST[0] * len(self.free)
        held = sum(size[0] for _, size in self.own)
        while self.own:
            row, size = self.own.pop(self.rng.randrange(len(self.own)))
            self.delete(row, size)
            if (held := held - size[0]) <= wanted:
                break
        while held < wanted and (made := self.place(self.rng.choice(SIZES))):
            self.own.append(made)
            held += made[1][0]
        rows = np.hstack([np.tile(HOST, (len(self.free), 1)), self.free])
        vector = vectors.condense(rows.tolist() * (self.view != 'none'))
        if self.is_blurred:
            vector = self.blur.apply({'all': vector}, self.seed)['all']
        self.advert = messages.Advert(vector)

    def full_advert(self, peer):
        return self.advert

    def capacity(self, peer):
        return self.advert.vector.capacity

    def size_for(self, task):
        return task.size

    def projects(self, peer):
        return None


def run(load, packs, view, seed):
    """Return how many children each task was offered to, or 0 if refused."""
    clouds = {str(n): Cloud(n, packs, view, f'{seed} {n}') for n in HOSTS}
    system = types.SimpleNamespace(settings=SETTINGS, children=clouds)
    sizes, order = random.Random(seed), random.Random(seed)
    running, held, offers = [], [], []
    for now in range(0, 7 * DAY, PAUSE):
        while running and running[0][0] <= now:
            held.pop(0)
            _, cloud, made = running.pop(0)
            cloud.delete(*made)
        with mock.patch.object(blurring.time, 'time', lambda now=now: now):
            for n, cloud in enumerate(clouds.values()):
                turn = now / DAY + n / len(clouds)
                cloud.follow(load + SWING * math.sin(2 * math.pi * turn))
        size = messages.Size(*sizes.choice(SIZES))
        asked = messages.Submission('key', size, 'image')
        task = records.Task('', 'peer', 'pending', False, asked, size, 0, '')
        left, tried = order.sample(list(clouds), len(clouds)), 0
        while left:
            name = routing.choose(system, task, left, held)[0].child
            left.remove(name)
            if made := clouds[name].place(size.amounts):
                running.append((now + LIFETIME, clouds[name], made))
                held.append(
                    types.SimpleNamespace(
                        child=name, peer='other', tenant='', size=size
                    )
                )
                tried = len(clouds) - len(left)
                break
        offers.append(tried)
    return offers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--seeds', type=int, default=1)
    parser.add_argument('--json', action='store_true')
    args = parser.parse_args()
    cases = list(itertools.product((0.7, 0.85, 0.95), (True, False), VIEWS))
    rows = []
    with output.progress() as progress:
        for load, packs, view in cases:
            progress('Routing', len(rows) / len(cases))
            offers = np.array(
                [run(load, packs, view, n) for n in range(args.seeds)]
            )
            rows.append(
                {
                    'own load': load,
                    'clouds': 'pack' if packs else 'spread',
                    'vectors': view,
                    'first choice %': round(100 * np.mean(offers == 1), 1),
                    'refused %': round(100 * np.mean(offers == 0), 1),
                }
            )
    if args.json:
        output.show_json(rows)
    else:
        output.show_table('Routing', rows[0], [list(r.values()) for r in rows])


if __name__ == '__main__':
    main()
