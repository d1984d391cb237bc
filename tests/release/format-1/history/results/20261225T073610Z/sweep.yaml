arms:
  base:
    overlay:
      commit: c1e3a1d70cd445a49e7fc7981b4e84b10d02074a
  develop:
    overlay:
      commit: develop
workload:
  command:
  - python
  - -Sc
  - "\"\"\"The least workload that the stand-in really slows: a step is a pause and\
    \ one send on a socket.\"\"\"\n\nimport ctypes\nimport os\nimport socket\nimport\
    \ time\n\n# The host's arms have the library preloaded, and an image's have it\
    \ where the loader looks.\nlibrary = ctypes.CDLL(os.environ.get(\"LD_PRELOAD\"\
    , \"librccl.so.1\"))\nnear, far = socket.socketpair()\nfor step in range(3):\n\
    \    began = time.perf_counter()\n    time.sleep(0.03)\n    library.writev(near.fileno(),\
    \ None, 0)\n    print(f\"completed step: {step}, seconds: {time.perf_counter()\
    \ - began:.3f}, loss: 2.5\", flush=True)\n"
  steps: 3
  warmup: 0
cells:
- nodes: 1
pairs:
  min: 2
  max: 6
retries: 0
overlay:
  repo: /lab/repo
name: format-1
label: A stand-in for RCCL
env:
  LAB: /lab
