"""BFR a row at a time, on N, SUM and SUMSQ, sharing no code with the package."""

import numpy as np


class Group:
    def __init__(self, rows):
        rows = np.asarray(rows)
        self.n, self.sum, self.sumsq = len(rows), rows.sum(axis=0), (rows**2).sum(axis=0)

    def __add__(self, other):
        both = Group(np.empty((0, len(self.sum))))
        both.n, both.sum, both.sumsq = (
            self.n + other.n,
            self.sum + other.sum,
            self.sumsq + other.sumsq,
        )
        return both

    @property
    def centroid(self):
        return self.sum / self.n

    @property
    def variance(self):
        return self.sumsq / self.n - self.centroid**2


def pooled_variance(groups):
    return sum(group.n * group.variance for group in groups) / sum(group.n for group in groups)


class Textbook:
    def __init__(self, rule, cutoff, clusterer, merge_variance):
        self.rule, self.cutoff = rule, cutoff
        self.clusterer, self.merge_variance = clusterer, merge_variance
        self.discard, self.compressed, self.retained = [], [], []

    def pick(self, row, groups, pooled):
        """The row's group, and whether it is close enough."""
        scores = []
        for group in groups:
            variance = (group.n * group.variance + 2 * pooled) / (group.n + 2)
            squares = (row - group.centroid) ** 2
            distance = (squares / variance).sum()
            likelihood = distance + np.log(variance).sum() - 2 * np.log(group.n)
            by_rule = {
                "euclidean": squares.sum(),
                "mahalanobis": distance,
                "likelihood": likelihood,
            }
            scores.append((by_rule[self.rule], distance))
        best = scores.index(min(scores))
        return best, scores[best][1] < self.cutoff

    def seed(self, rows, centres):
        nearest = np.array([((row - centres) ** 2).sum(axis=1).argmin() for row in rows])
        self.discard = [Group(rows[nearest == j]) for j in range(len(centres))]

    def load(self, rows, first_number):
        discard, compressed = list(self.discard), list(self.compressed)
        pooled = pooled_variance(discard)
        for number, row in enumerate(rows, first_number):
            for before, after in ((discard, self.discard), (compressed, self.compressed)):
                best, close = self.pick(row, before, pooled) if before else (None, False)
                if close:
                    after[best] += Group([row])
                    break
            else:
                self.retained.append((number, row))
        if len(self.retained) > 1:
            self.recluster()
            self.merge(pooled)
        self.hand_over(only_close=True)

    def recluster(self):
        rows = np.array([row for _, row in self.retained])
        labels = self.clusterer.fit_predict(rows)
        self.compressed += [Group(rows[labels == label]) for label in range(labels.max() + 1)]
        self.retained = [
            kept for kept, label in zip(self.retained, labels, strict=True) if label < 0
        ]

    def merge(self, pooled):
        """Merge groups that are each other's nearest, while their joint variance is low."""
        while len(groups := self.compressed) > 1:
            gaps = np.array(
                [[np.linalg.norm(a.centroid - b.centroid) for b in groups] for a in groups]
            )
            np.fill_diagonal(gaps, np.inf)
            nearest = gaps.argmin(axis=1)
            pairs = {
                i: j
                for i, j in enumerate(nearest)
                if i < j
                and nearest[j] == i
                and ((groups[i] + groups[j]).variance / pooled).mean() < self.merge_variance
            }
            if not pairs:
                return
            self.compressed = [
                group + groups[pairs[i]] if i in pairs else group
                for i, group in enumerate(groups)
                if i not in pairs.values()
            ]

    def hand_over(self, only_close):
        discard, groups, self.compressed = list(self.discard), self.compressed, []
        for group in groups:
            best, close = self.pick(group.centroid, discard, pooled_variance(discard))
            if close or not only_close:
                self.discard[best] += group
            else:
                self.compressed.append(group)

    def finish(self):
        self.compressed += [Group([row]) for _, row in self.retained]
        self.hand_over(only_close=False)
