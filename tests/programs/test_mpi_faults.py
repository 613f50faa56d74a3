"""The MPI example on a bad network."""

from test_faults import BAD_NETWORK
from test_mpi import OVER_UCX, MpiTest


class MpiOnBadNetwork(MpiTest):
    def test_collectives(self):
        host = self.testbed.host()
        job = host.run(f"softhca run {BAD_NETWORK} --seed 1 -- "
                       f"mpirun -np 3 --oversubscribe {OVER_UCX} ./collectives",
                       {"TMPDIR": str(self.testbed.work)})
        self.assertIn("bytes each: correct", job.stdout)
        self.assertNotIn("=1%' never fired", job.stderr)
