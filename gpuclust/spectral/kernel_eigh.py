"""The leading eigenpairs of the RBF kernel matrix, which is stored only if it is small."""

from typing import Any

from gpuclust._backend import Array, Workload
from gpuclust._checks import Seed, as_generator, count_rows, real_number, whole_number
from gpuclust._job import start_job
from gpuclust.spectral.affinity import resolve_gamma
from gpuclust.spectral.eigensolver import leading_eigenpairs, require_solver_memory
from gpuclust.spectral.embedding import rbf_affinity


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
    count, tol = whole_number("n_components", n_components), real_number("tol", tol)
    with start_job(X, backend, Workload("pairs", count_rows(X), passes=10)) as job:
        job.require_rows("n_components", count)
        require_solver_memory(job.rows.shape[0], count, job.X, "Lower n_components.")
        rows = job.X if job.suits_float32 else job.widened().X
        operator = rbf_affinity(rows, resolve_gamma(gamma, rows)).operator
        found = leading_eigenpairs(operator, count, as_generator(random_state), tol)
        return job.give(job.take(found.values.copy())), job.give(job.take(found.vectors))
