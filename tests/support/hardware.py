"""Made-up GPUs and RDMA cards, in the formats of the kernel's files and of nvidia-smi."""

import os


class Hardware:
    """Every node that a test starts from now on sees this tree in the place of its own /sys and /proc."""

    def __init__(self, folder, monkeypatch):
        self.root, self._monkeypatch = folder / "hardware", monkeypatch
        self.root.mkdir()
        monkeypatch.setenv("RCCLAB_HARDWARE_ROOT", str(self.root))

    def amd(self, count):
        nodes = "sys/class/kfd/kfd/topology/nodes"
        for cpu in (0, 1):
            self.write(f"{nodes}/{cpu}/properties", "cpu_cores_count 64\nsimd_count 0\ndrm_render_minor 0")
            self.write(f"{nodes}/{cpu}/gpu_id", 0)
        for gpu in range(count):
            properties = f"cpu_cores_count 0\nsimd_count 1216\ndrm_render_minor {128 + 8 * gpu}"
            self.write(f"{nodes}/{gpu + 2}/properties", properties)
            self.write(f"{nodes}/{gpu + 2}/gpu_id", 5000 + gpu)
            self.use_amd(gpu, 300 << 20)
        return self

    def use_amd(self, gpu, used, pid=None, name="python3"):
        self.write(f"sys/class/drm/renderD{128 + 8 * gpu}/device/mem_info_vram_used", used)
        if pid:
            self.write(f"sys/class/kfd/kfd/proc/{pid}/vram_{5000 + gpu}", used)
            self.write(f"proc/{pid}/comm", name)
        return self

    def nvidia(self, gpus, processes="", code=0):
        """Put an nvidia-smi on PATH that answers its two queries with these rows."""
        self.write("gpus.csv", gpus)
        self.write("processes.csv", processes)
        choice = "case $1 in --query-gpu=*) file=gpus;; *) file=processes;; esac"
        self.write("bin/nvidia-smi", f'#!/bin/sh\n{choice}\ncat "{self.root}/$file.csv"; exit {code}').chmod(0o755)
        self._monkeypatch.setenv("PATH", str(self.root / "bin"), prepend=os.pathsep)
        return self

    def rdma(self, *devices, state="4: ACTIVE"):
        for device in devices:
            self.write(f"sys/class/infiniband/{device}/ports/1/state", state)
        return self

    def write(self, name, text):
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
        return file
