"""Seeing which files a kernel and its commands change, before each change happens. It needs Linux 5.19.

A supervised kernel's system calls that name a file to change are paused. The zygote (`journal_writer`)
notes the path in a journal (`journal`) before the call is answered. If the file's present content is not
saved yet, it first asks the host (`watch`) to save it. This is a record, and refuses nothing.
"""
