"""Decision trees as plain arrays, and the one kernel that predicts with them."""

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import bare_kernel
from unmiss.stored import require, shaped, stored, within

_ROWS_TOGETHER = 64


@stored("forest")
class Forest:
    """Trees whose leaves hold vectors.

    A row at `node` moves to `children[node, 1]` if `x[feature[node]] > threshold[node]`, else (NaN included) to
    `children[node, 0]`. Children come after their parent. A leaf is its own child, and gives `values[leaf[node]]`.
    """

    n_features: int
    roots: Array
    feature: Array
    threshold: Array
    children: Array
    leaf: Array
    values: Array

    def __post_init__(self) -> None:
        nodes = len(self.feature)
        require(shaped(self.roots, np.int32, None) and within(self.roots, 0, nodes), "tree roots")
        require(shaped(self.feature, np.int32, nodes) and within(self.feature, 0, self.n_features), "tree features")
        require(shaped(self.threshold, np.float32, nodes) and shaped(self.values, np.float32, None, None), "trees")
        require(shaped(self.leaf, np.int32, nodes) and within(self.leaf, 0, len(self.values)), "tree leaves")
        require(shaped(self.children, np.int32, nodes, 2) and within(self.children, 0, nodes), "tree branches")
        require((self.children >= np.arange(nodes)[:, None]).all(), "tree order")

    def predict(self, x: Array) -> Array:
        """The sum over the trees, as (rows, outputs) in float32."""
        require(x.shape[1] == self.n_features, "tree input")
        x = np.ascontiguousarray(x, np.float32)
        total = np.zeros((len(x), self.values.shape[1]), np.float32)
        # Unsigned indices spare the kernel its checks for negative ones.
        roots, feature, children, leaf = (
            part.view(np.uint32) for part in (self.roots, self.feature, self.children, self.leaf)
        )
        nodes = np.empty(_ROWS_TOGETHER, np.uint32)
        _sum_leaves(x, roots, feature, children, leaf, self.threshold, self.values, nodes, total)
        return total


@bare_kernel
def _sum_leaves(
    x: Array,
    roots: Array,
    feature: Array,
    children: Array,
    leaf: Array,
    threshold: Array,
    values: Array,
    nodes: Array,
    total: Array,
) -> None:
    # Rows descend together and without branches, so that the processor overlaps their loads.
    for start in range(0, len(x), _ROWS_TOGETHER):
        rows, sums = x[start : start + _ROWS_TOGETHER], total[start : start + _ROWS_TOGETHER]
        for root in roots:
            for i in range(len(rows)):
                nodes[i] = root
            moved = 1
            while moved:
                moved = 0
                for i in range(len(rows)):
                    node = nodes[i]
                    nodes[i] = children[node, np.uint32(rows[i, feature[node]] > threshold[node])]
                    moved |= nodes[i] != node
            for i in range(len(rows)):
                found = leaf[nodes[i]]
                for k in range(values.shape[1]):
                    sums[i, k] += values[found, k]
