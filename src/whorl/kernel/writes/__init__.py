"""Seeing which files a kernel and its commands change, before each change happens. It needs Linux 5.19.

A kernel installs a seccomp filter (`trapping`) that pauses each system call that names a file to change.
The zygote (`supervisor`) notes the path in a journal (`journal`) and lets the call go on. If the file's
present content is not saved yet, it first asks the host (`watch`) to save it. Nothing is ever refused, so
this is a record and no part of the sandbox.
"""
