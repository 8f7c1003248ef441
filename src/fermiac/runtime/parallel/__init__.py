"""The thread pool, the worker processes, and the policy that chooses between them."""

from fermiac.runtime.parallel.policy import ChainTask, run_chains
from fermiac.runtime.parallel.threads import available_cores, blocks_of, for_each

__all__ = ["ChainTask", "available_cores", "blocks_of", "for_each", "run_chains"]
