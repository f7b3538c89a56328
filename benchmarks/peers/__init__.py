"""Other libraries' ways of doing each family of jobs. Those that are not installed are left out."""

from importlib.util import find_spec

from benchmarks.peers import graphs, kmeans, learning, measures, mixtures, torch_based
from benchmarks.peers.peer import Call
from gpuclust.cli._bench.families import Problem
from gpuclust.cli._bench.tasks import Task

_PEERS = kmeans.PEERS | mixtures.PEERS | measures.PEERS | graphs.PEERS | learning.PEERS


def contenders(task: Task, problem: Problem, on_gpu: bool) -> dict[str, Call]:
    return {
        peer.name: peer.prepare(problem)
        for peer in (torch_based.PEERS if on_gpu else _PEERS).get(task.family, [])
        if task.dtype in peer.dtypes and task.n_rows <= peer.most_rows and find_spec(peer.module)
    }
