"""The whole job on one machine: real JAX on CPU, under two builds of a stand-in for RCCL."""
