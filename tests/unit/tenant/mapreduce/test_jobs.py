"""The built-in jobs, against other implementations."""

import json
import os
import subprocess
import sys

import msgspec
import numpy as np
from scipy.spatial import distance
from sklearn import cluster
from sklearn import mixture
from sklearn import naive_bayes
from sklearn.feature_extraction import text as extraction

from clr_scheduler.common.table import records
from clr_scheduler.tenant.mapreduce import blocks
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import portable
from clr_scheduler.tenant.mapreduce import work
from tests.unit.tenant.mapreduce import job_base


def blobs(count):
    rng = np.random.default_rng(0)
    kinds = rng.choice(3, count, p=[0.5, 0.3, 0.2])
    centres, spreads = (
        np.array([[0, 0], [9, 0], [0, 12]]),
        np.c_[[1, 0.5, 1.5]],
    )
    return centres[kinds] + rng.normal(size=(count, 2)) * spreads[kinds]


class JobsTest(job_base.TestCase):
    def setUp(self):
        super().setUp()
        # So that even this input is in several blocks.
        self.patch(blocks, 'MAX_BLOCK_BYTES', 20_000)
        self.patch(records, 'CHUNK_CHARACTERS', 20_000)
        self.points = blobs(1500)
        self.csv = 'Survey\n\nx,y\n' + ''.join(
            f'{x!r},{y!r}\n' for x, y in self.points.tolist()
        )

    def test_naive_bayes(self):
        labels = ['spam', 'ham', 'ham', 'good news'] * 200
        texts = [
            ' '.join(job_base.prose(n % 30, n).split()) for n in range(800)
        ]
        # A cell that is wholly in quotes would lose them.
        texts = [each and f'{each} .' for each in texts]
        lines = map('\t'.join, zip(labels, texts, strict=True))
        model = self.result('bayes', '\n'.join(lines))
        words = extraction.CountVectorizer(analyzer=str.split)
        peer = naive_bayes.MultinomialNB().fit(
            words.fit_transform(texts), labels
        )
        ours = [model[each] for each in peer.classes_]
        np.testing.assert_allclose(
            [e['log_prior'] for e in ours], peer.class_log_prior_
        )
        np.testing.assert_allclose(
            [
                [
                    each['log_words'].get(word, each['log_unseen'])
                    for word in words.get_feature_names_out()
                ]
                for each in ours
            ],
            peer.feature_log_prob_,
        )

    def test_k_means(self):
        start = (
            '--set k=3 --set start=[[0,0],[1,0],[0,1]] --set tolerance=1e-12'
        )
        found = self.result('kmeans', self.csv, start)
        peer = cluster.KMeans(3, init=[[0, 0], [1, 0], [0, 1]], tol=0).fit(
            self.points
        )
        np.testing.assert_allclose(found['centres'], peer.cluster_centers_)
        self.assertEqual(np.bincount(peer.labels_).tolist(), found['weights'])
        european = self.csv.replace(',', ';').replace('.', ',')
        unaided = self.result('kmeans', european, '--set k=3 --cheaters 0.3')
        np.testing.assert_allclose(
            sorted(unaided['centres']), sorted(found['centres'])
        )

    def test_fuzzy_k_means(self):
        centres = np.array([[0.0, 0], [5, 0], [0, 5]])
        for _ in range(4):
            gaps = distance.cdist(self.points, centres)
            shares = 1 / ((gaps[:, :, None] / gaps[:, None, :]) ** 2).sum(
                axis=2
            )
            centres = (
                (shares**2).T @ self.points / (shares**2).sum(axis=0)[:, None]
            )
        start = '--set k=3 --set start=[[0,0],[5,0],[0,5]] --set rounds=4'
        found = self.result(
            'fuzzy', self.csv, f'{start} --set tolerance=1e-12'
        )
        np.testing.assert_allclose(found['centres'], centres)

    def test_canopy(self):
        def thin(rows):
            kept = []
            for row in rows:
                if all(np.linalg.norm(row - each) > 3 for each in kept):
                    kept.append(row)
            return kept

        found = self.result('canopy', self.csv, '--set t2=3 --set t1=5')
        ends = [0]
        while end := self.csv.find('\n', ends[-1] + 20_000) + 1:
            ends.append(end)
        edges = [self.csv[:each].count('\n') - 3 for each in ends[1:]]
        centres = thin(
            r for b in np.split(self.points, edges) for r in thin(b)
        )
        self.assertEqual(np.array(centres).tolist(), found['centres'])
        gaps = distance.cdist(centres, self.points)
        self.assertEqual((gaps <= 5).sum(axis=1).tolist(), found['sizes'])

    def test_dirichlet_process(self):
        found = self.result('dirichlet', self.csv, '--set most=6')
        peer = mixture.BayesianGaussianMixture(
            n_components=6,
            covariance_type='spherical',
            weight_concentration_prior=0.1,
            max_iter=1000,
            random_state=0,
        ).fit(self.points)
        kept = np.argsort(-peer.weights_)[:3]
        np.testing.assert_allclose(
            found['centres'], peer.means_[kept], atol=1e-3
        )
        np.testing.assert_allclose(
            found['variances'], peer.covariances_[kept], 1e-3
        )
        np.testing.assert_allclose(
            found['weights'], peer.weights_[kept], atol=3e-3
        )

    def test_other_processors_give_the_same_bytes(self):
        block = msgspec.msgpack.encode([[e.tobytes() for e in self.points.T]])
        piece = messages.Piece(str(self.write(block)), 0, len(block))
        params = {'centres': [[0.1, 0.2], [8.7, 0.3]]}
        more = {'precisions': [0.3, 0.7], 'offsets': [-1.1, 0.4]}
        tasks = [
            messages.Task(
                job, [piece], 1, json.dumps([*(params | own).items()])
            )
            for job, own in [
                ('kmeans', {}),
                ('fuzzy', {}),
                ('dirichlet', more),
            ]
        ]
        code = (
            f'from {messages.__name__} import Piece, Task\n'
            f'from {work.__name__} import compute\n'
            f'print(list(map(compute, {tasks!r})))'
        )
        features = np.show_config('dicts')['SIMD Extensions'].get('found', [])
        plain = {
            'NPY_DISABLE_CPU_FEATURES': ' '.join(features),
            'PYTHONHASHSEED': '1',
        }
        self.assertEqual(
            *(
                subprocess.check_output(
                    [sys.executable, '-c', code], env=os.environ | each
                )
                for each in ({}, plain)
            )
        )

    def test_portable_arithmetic(self):
        x = np.linspace(-700, 700, 10_001)
        np.testing.assert_allclose(portable.exp(x), np.exp(x), 2e-13)
        for count in range(12):
            self.assertEqual(
                2**count - 1, portable.total(2.0 ** np.arange(count))
            )
