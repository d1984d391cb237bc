# Last night's RCCL against the image's own, under Megatron.
# Fill in the partition, then: rcclab nightly sweep.yaml --history history
name: nightly
cluster: thor2
slurm:
  partition: <FILL_PARTITION>
time: 4h

image: rocm/primus:v26.5            # holds Primus and Megatron
overlay: {rdma_core: 63.0}          # in both arms, so that only RCCL differs
secrets: [HF_TOKEN]                 # Llama's tokenizer is gated

arms:
  stock: {library: stock}
  develop: {overlay: {commit: develop, gpu_targets: gfx950}}    # pinned to its commit on each submit

workload:
  kind: primus
  config: examples/megatron/configs/MI355X/llama3.1_8B-BF16-pretrain.yaml
  framework: megatron
  suite: pretrain
  steps: 50
  warmup: 10

gate: {threshold: 2%, every: night}

cells:                              # history goes by these names, so keep them
  - {name: 8b-bf16, nodes: 2}
  - name: 8b-fp8
    nodes: 2
    workload: {config: examples/megatron/configs/MI355X/llama3.1_8B-FP8-pretrain.yaml}
  - {name: 8b-bf16-4n, nodes: 4, gate: {every: sunday}}
