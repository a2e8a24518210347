"""Deciding on a confined process's system calls from outside it. It needs Linux 5.19.

A confined process installs a seccomp filter that pauses some calls (`listener`). Its `Supervisor` then asks
the `Enforcer` that each `Policy` names. The policies themselves belong to the features that set them.

The supervisor runs in the zygote for a kernel, and in a small parent process (`standalone`) for any other
program. It has to be an ancestor, since many systems let only an ancestor read a process's memory.
"""
