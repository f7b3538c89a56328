"""The leading eigenpairs of the RBF kernel matrix, which is stored only if it is small."""

from typing import Any

from gpuclust._backend import Array, Workload
from gpuclust._core.context import open_context
from gpuclust._core.validation import Seed, as_generator, check_integer, check_real, count_rows
from gpuclust._linalg.eigensolver import leading_eigenpairs, require_solver_memory
from gpuclust.cluster.spectral.affinity import resolve_gamma
from gpuclust.cluster.spectral.embedding import rbf_affinity


def kernel_eigh(
    X: Any,
    n_components: int,
    gamma: float | str = "auto",
    *,
    tol: float = 1e-9,
    random_state: Seed = 0,
    backend: str = "auto",
) -> tuple[Array, Array]:
    """The largest eigenvalues of ``exp(-gamma |x_i - x_j|^2)``, and their eigenvectors.

    Parameters
    ----------
    X : array of shape (n, d)
    n_components : int
    gamma : float or "auto"
    tol : float
        The most that a residual may be, as a share of the largest eigenvalue. It is at least 4e-6
        for float32 rows. Not reaching it warns.
    random_state : int, Generator, RandomState or None
        For the starting vectors.
    backend : {"auto", "numpy", "cupy"}

    Returns
    -------
    eigenvalues : array of shape (n_components,)
        Descending.
    eigenvectors : array of shape (n, n_components)
        Orthonormal columns, each with its largest entry positive.

    Raises
    ------
    JobTooLargeError
        If the search for that many eigenvectors cannot fit in memory.
    """
    count, tol = check_integer("n_components", n_components), check_real("tol", tol)
    with open_context(X, backend, Workload("pairs", count_rows(X), passes=10)) as context:
        context.require_rows("n_components", count)
        require_solver_memory(context.rows.shape[0], count, context.X, "Lower n_components.")
        rows = context.X if context.suits_float32() else context.in_float64().X
        operator = rbf_affinity(rows, resolve_gamma(gamma, rows)).operator
        found = leading_eigenpairs(operator, count, as_generator(random_state), tol)
        return context.to_output(context.to_device(found.values.copy())), context.to_output(
            context.to_device(found.vectors)
        )
