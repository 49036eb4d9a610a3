"""Import this Python and Lambda's runtime client into Docker, in place of AWS's base image.

It needs no registry. SAM adds Lambda's emulator, for which it runs `mv` and `chmod` in a shell.
"""

import hashlib
import io
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

IMAGE = "stoker-lambda-stand-in"
PYTHON = Path(sys.executable).resolve()
STDLIB = Path(sysconfig.get_path("stdlib"))
CLIENT = Path(sysconfig.get_path("purelib"))
UNUSED = re.compile(r"test|site-packages|idlelib|ensurepip|config-3.*|.*\.opt-\d\.pyc")
BOOTSTRAP = f"""#!/bin/sh
cd /var/task
export LAMBDA_TASK_ROOT=/var/task PYTHONPATH=/var/runtime
exec {PYTHON} -m awslambdaric "${{_HANDLER:-$AWS_LAMBDA_FUNCTION_HANDLER}}"
""".encode()


def libraries(programs):
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    found = set(map(Path, re.findall(r"(/\S+) \(0x", listed)))
    libc = next(path for path in found if path.name.startswith("libc.so"))
    # Wheels that were built for an older glibc ask for these by name.
    return found | {libc.with_name(name) for name in ("libpthread.so.0", "libdl.so.2")}


def add_files(tar):
    tools = {name: shutil.which(name) for name in ("sh", "mv", "chmod")}
    for name, path in tools.items():
        tar.add(path, f"bin/{name}")
    for path in (PYTHON, *libraries([PYTHON, *tools.values(), *extensions()])):
        tar.add(path)
    tar.add(STDLIB, filter=lambda it: None if UNUSED.fullmatch(Path(it.name).name) else it)
    tar.add(CLIENT, "var/runtime")
    bootstrap = tarfile.TarInfo("var/runtime/bootstrap")
    bootstrap.size, bootstrap.mode = len(BOOTSTRAP), 0o755
    tar.addfile(bootstrap, io.BytesIO(BOOTSTRAP))
    tmp = tarfile.TarInfo("tmp")
    tmp.type, tmp.mode = tarfile.DIRTYPE, 0o1777
    tar.addfile(tmp)


def extensions():
    return [*STDLIB.glob("lib-dynload/*.so"), *CLIENT.rglob("*.so")]


def main():
    recipe = Path(__file__).read_bytes() + Path(__file__).with_name("runtime.txt").read_bytes()
    label = f"recipe={hashlib.sha256(recipe + sys.version.encode()).hexdigest()}"
    if subprocess.check_output(["docker", "images", "-q", "-f", f"label={label}", IMAGE]):
        return
    # SAM would go on using the image that it derived from the old one.
    for derived in subprocess.check_output(["docker", "images", "-q", f"{IMAGE}:rapid-*"]).split():
        subprocess.run(["docker", "rmi", derived], check=True, stdout=subprocess.DEVNULL)
    command = ["docker", "import", "-c", f"LABEL {label}", "-c", "ENV PATH=/bin", "-", IMAGE]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as docker,
        tarfile.open(fileobj=docker.stdin, mode="w|", dereference=True) as tar,
    ):
        add_files(tar)
    sys.exit(docker.returncode)


if __name__ == "__main__":
    main()
