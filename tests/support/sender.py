"""The least workload that the stand-in really slows: a step is a pause and one send on a socket."""

import ctypes
import os
import socket
import time

# The host's arms have the library preloaded, and an image's have it where the loader looks.
library = ctypes.CDLL(os.environ.get("LD_PRELOAD", "librccl.so.1"))
near, far = socket.socketpair()
for step in range(3):
    began = time.perf_counter()
    time.sleep(0.03)
    library.writev(near.fileno(), None, 0)
    print(f"completed step: {step}, seconds: {time.perf_counter() - began:.3f}, loss: 2.5", flush=True)
