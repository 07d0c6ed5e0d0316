"""OpenSSH's server on loopback, and an `ssh` whose config calls it "board"."""

import getpass
import os
import shutil
import subprocess
from contextlib import contextmanager

from servers import accepts, free_port, running, wait_for


@contextmanager
def ssh_board(folder, monkeypatch, home=None):
    for key in ("host", "user"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True
        )
    port = free_port()
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\n"
        f"AuthorizedKeysFile {folder}/user.pub\n"
        "PidFile none\nStrictModes no\nUsePAM yes\nPasswordAuthentication no\n"
        "KbdInteractiveAuthentication no\n"
        + (
            f"SetEnv HOME={home}\n"
            f'ForceCommand cd {home} && HOME=$PWD PATH=$PWD:$PATH sh -c "$SSH_ORIGINAL_COMMAND"\n'
            if home
            else ""
        )
    )
    (folder / "ssh_config").write_text(
        f"Host board\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\n"
        f"IdentityFile {folder}/user\n"
        f"IdentitiesOnly yes\nUserKnownHostsFile {folder}/known\nStrictHostKeyChecking no\n"
        "LogLevel ERROR\nBatchMode yes\n"
    )
    # ssh finds its config through the password file, not $HOME, so a wrapper points it here.
    (folder / "bin").mkdir()
    (folder / "bin/ssh").write_text(
        f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/ssh_config "$@"\n'
    )
    (folder / "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    with running("/usr/sbin/sshd", "-D", "-f", folder / "sshd_config", "-E", folder / "log"):
        wait_for(lambda: accepts(port))
        yield folder / "log"
