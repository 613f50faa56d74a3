// Prints the median microseconds of an MPI_Allreduce of one double, over batches of 100.
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>

int main(int argc, char** argv) {
  constexpr int kBatch = 100;
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  std::array<double, 51> seconds{};
  for (double& batch : seconds) {
    const double start = MPI_Wtime();
    for (int i = 0; i < kBatch; ++i) {
      const double own = i;
      double sum = 0;
      MPI_Allreduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
      if (sum != own * ranks) MPI_Abort(MPI_COMM_WORLD, 1);
    }
    batch = MPI_Wtime() - start;
  }
  std::ranges::sort(seconds);
  if (rank == 0) std::printf("%.2f\n", seconds[seconds.size() / 2] / kBatch * 1e6);
  MPI_Finalize();
}
