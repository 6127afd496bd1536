"""The type of the arrays that every layer passes around."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
type SparseMatrix = Any  # a `scipy.sparse.csr_array`
