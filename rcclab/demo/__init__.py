"""The demo: an A/B test on one machine, with real JAX on CPU and two builds of a stand-in for RCCL."""
