/* Meets its peers through PMI2 as an MPI library does, and prints a made-up table in the format of rccl-tests. */
#include <slurm/pmi2.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    int spawned, size, rank, application, length;
    char key[32], node[PMI2_MAX_VALLEN];
    if (PMI2_Init(&spawned, &size, &rank, &application) || size != atoi(getenv("NNODES"))) return 1;
    snprintf(key, sizeof key, "node-%d", rank);
    if (PMI2_KVS_Put(key, getenv("SLURMD_NODENAME")) || PMI2_KVS_Fence()) return 2;
    for (int peer = 0; rank == 0 && peer < size; peer++) {
        snprintf(key, sizeof key, "node-%d", peer);
        if (PMI2_KVS_Get(NULL, PMI2_ID_NULL, key, node, sizeof node, &length)) return 3;
        printf("#  Rank %2d on %s\n", peer, node);
    }
    if (rank == 0) {
        puts("  1073741824  268435456  float  sum  -1  10737.4  100.00  133.33  0  10737.4  100.00  133.33  0");
        puts("# Avg bus bandwidth    : 133.33");
    }
    return PMI2_Finalize();
}
