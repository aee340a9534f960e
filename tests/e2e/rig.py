"""A machine that has KVM and pure cgroup v2, for hosts that have not: `./dev test kvm`.

An emulated AMD CPU offers virtualisation to its own kernel, so the real `cloche` and the real VMMs
run in there, from this host's /usr. It shows behaviour, and says nothing of speed. Its network
leads nowhere; only the servers' ports are forwarded, from this host's loopback.
"""

import os
import select
import shlex
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import cloche as sdk
from deployments import LAYERS, Deployment
from harness import BUILD, share_image
from service import KEY

PARTS = BUILD / "rig"  # `dev` unpacks Debian's kernel and BusyBox there.
MODULES = "virtio_pci virtio_blk virtio_net 9pnet_virtio 9p crc32c_generic ext4 kvm_amd"
HANG_TIMEOUT = 1800
END = "--end--"
NOBODY = 65534

INIT = """#!/busybox sh
set -e
/busybox mkdir /bin /proc /new; /busybox mount -t proc none /proc; /busybox --install -s /bin
for module in /modules/*; do insmod "$module" || :; done
mount -t tmpfs -o mode=755 none /new; cd /new
mkdir dev proc sys run tmp work usr etc given
for it in usr etc given; do mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 $it $it; done
ln -s usr/bin usr/sbin usr/lib usr/lib64 .
mount -t devtmpfs none dev; mount -t proc none proc; mount -t sysfs none sys
mount -t cgroup2 none sys/fs/cgroup; echo +memory +cpu +pids > sys/fs/cgroup/cgroup.subtree_control
mount -t ext4 dev/vda work; chmod 1777 tmp; chmod 666 dev/kvm
echo '127.0.0.1 localhost site.test allowed.test' > run/hosts; mount --bind run/hosts etc/hosts
ip link set lo up; ip link set eth0 up; ip address add 10.0.2.15/24 dev eth0
stty -echo -onlcr
export PATH=/given:/usr/bin:/usr/sbin
exec switch_root /new /bin/sh -c 'echo "--end-- 0"; while read -r line; do
  sh -c "$line" < /dev/null 2>&1; printf "\\n--end-- %s\\n" $?; done'
"""


def modules_in_order(root, names):
    """The files of these modules and of all that they need, in an unpacked kernel package."""
    [version] = os.listdir(root / "lib/modules")
    subprocess.check_call(["/sbin/depmod", "-b", root, version])
    query = ["/sbin/modprobe", "-C", "/dev/null", "-d", root, "-S", version, "--show-depends", "-a"]
    lines = subprocess.check_output([*query, *names.split()], text=True).splitlines()
    return dict.fromkeys(Path(line[7:].strip()) for line in lines if line.startswith("insmod "))


def make_initramfs(folder):
    tree = folder / "initramfs"
    (tree / "modules").mkdir(parents=True)
    for number, path in enumerate(modules_in_order(PARTS, MODULES), 10):
        shutil.copy(path, tree / f"modules/{number}-{path.name}")
    shutil.copy(PARTS / "bin/busybox", tree)
    (tree / "init").write_text(INIT)
    (tree / "init").chmod(0o755)
    subprocess.check_call("find . | cpio --quiet -o -H newc > ../initrd", shell=True, cwd=tree)
    return next(PARTS.glob("boot/vmlinuz-*")), folder / "initrd"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Rig:
    def __init__(self, folder, prepared, certificates, firecracker):
        given = folder / "given"
        share_image(prepared, given)
        shutil.copytree(certificates, given / "certificates")
        for program in (BUILD / "cloche", firecracker):
            if program:
                shutil.copy(
                    program, given / ("firecracker" if program == firecracker else "cloche")
                )
        subprocess.check_call(["find", given, "-type", "d", "-exec", "chmod", "755", "{}", "+"])
        subprocess.check_call(["/sbin/mkfs.ext4", "-q", folder / "disk", "20G"])
        kernel, initramfs = make_initramfs(folder)
        self.ports = [free_port() for _ in range(2)]
        forwards = "".join(f",hostfwd=tcp:127.0.0.1:{port}-:{port}" for port in self.ports)
        command = ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-no-reboot"]
        command += ["-accel", "tcg", "-cpu", "max,la57=off,erms=off,fsrm=off", "-m", "4096"]
        command += ["-kernel", kernel, "-initrd", initramfs, "-serial", "stdio"]
        command += ["-append", "console=ttyS0 loglevel=1 panic=-1 nowatchdog"]
        command += ["-drive", "file=disk,format=raw,if=virtio,cache=unsafe"]
        command += ["-nic", f"user,model=virtio,restrict=on{forwards}"]
        for tag, path in ("usr", "/usr"), ("etc", "/etc"), ("given", "given"):
            share = f"local,path={path},mount_tag={tag},security_model=none,readonly=on"
            command += ["-virtfs", f"{share},multidevs=remap"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=folder, bufsize=0, **pipes)

    def __enter__(self):
        try:
            self.listen()
            for user, uid in ("root", 0), ("user", NOBODY):
                images = f"/work/{user}/v1/image"
                self.run(f"mkdir -p {images} && chown -R {uid} /work/{user}")
                self.run(f"mount --bind /given/v1/image {images}")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def listen(self):
        said = ""
        while END not in said or not said.endswith("\n"):
            assert select.select([self.process.stdout], [], [], HANG_TIMEOUT)[0], said
            more = self.process.stdout.read(65536)
            assert more, said
            said += more.decode(errors="replace")
        output, _, status = said.rpartition(END)
        assert int(status) == 0, output
        return output.strip()

    def run(self, line):
        """The output of one line of shell, which must succeed."""
        self.process.stdin.write(f"{line}\n".encode())
        return self.listen()

    def cloche(self, user, *args, **settings):
        """The command for `cloche`. An ordinary user gets a cgroup, as from systemd's Delegate."""
        settings = {"cache_dir": f"/work/{user}", "kvm_trial_seconds": 900} | settings
        variables = [f"CLOCHE_{name.upper()}={value}" for name, value in settings.items()]
        command = shlex.join(["env", f"HOME=/work/{user}", *variables, "cloche", *args])
        if user == "root":
            return f"exec {command}"
        return (
            f"own=/sys/fs/cgroup/user-$$; mkdir $own; chown -R {NOBODY} $own;"
            f" echo 0 > $own/cgroup.procs;"
            f" exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups {command}"
        )

    @contextmanager
    def deployment(self, user, backend, **settings):
        port = self.ports.pop()
        usual = {"pool": 0, "api_key": KEY, "capacity": 2, "client_timeout": 600}
        settings = usual | {"audit_log": "/dev/null"} | settings
        serve = self.cloche(user, "serve", f"--listen=0.0.0.0:{port}", backend=backend, **settings)
        log = f"/work/{port}.log"
        pid = self.run(f": > {log}; sh -c {shlex.quote(serve)} > {log} 2>&1 & echo $!")
        try:
            self.run(f"until grep listening {log}; do kill -0 {pid} || exit; sleep 1; done")
            with sdk.Client(f"http://127.0.0.1:{port}", api_key=KEY) as client:
                client.wait_ready(HANG_TIMEOUT)
                layers = LAYERS[backend] | {"kvm", "cgroup", "lsm"}
                yield Deployment(client, backend, layers, slowness=10)
        finally:
            self.run(f"kill {pid}; while grep -qs ') [^Z]' /proc/{pid}/stat; do sleep 1; done")
            print(self.run(f"cat {log}"))
            self.ports.append(port)
