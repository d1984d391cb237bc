"""Stands for srun with pyxis, which no registry packages: `pyxis_standin.py REAL_SRUN ARGS...`.

It takes the plugin's options out, and has the real srun start a task that enters the image as the plugin's source says:
inside the task, with the image's ENV over the job's but for `--container-env`, and RANK made from the step. The "image"
is a file that names a folder.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

FLAGS = ("--no-container-mount-home", "--no-container-entrypoint", "--container-remap-root", "--container-writable")
VALUED = ("--container-image", "--container-mounts", "--container-workdir", "--container-env")
IMAGE_ENV = {"PATH": "/bin", "SEARCH_PATH": "/image", "AWKWARD": "image", "HF_TOKEN": "image"}


def outside(srun, words):
    if words == ["--help"]:
        print(*VALUED, *FLAGS)
        return
    split = next(index for index, word in enumerate(words) if not word.startswith("--"))
    ours = dict(word.partition("=")[::2] for word in words[:split] if word.partition("=")[0] in FLAGS + VALUED)
    theirs = [word for word in words[:split] if word.partition("=")[0] not in ours]
    enter = ["/usr/bin/unshare", "--mount", sys.executable, "-S", __file__, "enter", json.dumps(ours)] if ours else []
    os.execv(srun, [srun, *theirs, *enter, *words[split:]])


def enter(options, argv):
    root = Path(options["--container-image"]).read_text()
    for mount in ["/proc:/proc", "/dev:/dev", *options["--container-mounts"].split(",")]:
        source, target, *flags = mount.split(":")
        Path(root + target).mkdir(parents=True, exist_ok=True)
        subprocess.run(["/bin/mount", "-o", ",".join(["rbind", *flags]), source, root + target], check=True)
    kept = options.get("--container-env", "").split(",")
    env = os.environ | {name: value for name, value in IMAGE_ENV.items() if name not in kept}
    os.chroot(root)
    os.chdir(options.get("--container-workdir", "/work"))
    os.execve(argv[0], argv, env | {"RANK": env["SLURM_PROCID"]})


if sys.argv[1] == "enter":
    enter(json.loads(sys.argv[2]), sys.argv[3:])
else:
    outside(sys.argv[1], sys.argv[2:])
