"""Deciding on a confined process's system calls from outside it. It needs Linux 5.19.

Mounts and Landlock cannot guard a file that does not exist yet, look at what is written, or tell one host
from another. So a confined process installs a seccomp filter that pauses such calls (`listener`). Its
supervisor (`supervised`) then asks a `Judge` for each part of its `Policy`. The supervisor is the zygote for
a kernel, and a small parent process (`standalone`) for any other program. It has to be an ancestor, since
many systems let only an ancestor read a process's memory.
"""
