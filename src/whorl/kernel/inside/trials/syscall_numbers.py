"""Linux's numbers for system calls, as (x86-64, arm64). None means that the processor has no such call."""

Numbers = dict[str, tuple[int, int | None]]

# fmt: off
HARMLESS: Numbers = {
    "read": (0, 63), "readv": (19, 65), "pread64": (17, 67), "preadv": (295, 69), "preadv2": (327, 286),
    "close": (3, 57), "close_range": (436, 436), "stat": (4, None), "fstat": (5, 80), "lstat": (6, None),
    "newfstatat": (262, 79), "statx": (332, 291), "statfs": (137, 43), "fstatfs": (138, 44),
    "lseek": (8, 62), "access": (21, None), "faccessat": (269, 48), "faccessat2": (439, 439),
    "readlink": (89, None), "readlinkat": (267, 78), "getdents64": (217, 61), "getcwd": (79, 17),
    "chdir": (80, 49), "fchdir": (81, 50), "getxattr": (191, 8), "lgetxattr": (192, 9),
    "fgetxattr": (193, 10), "fadvise64": (221, 223), "fcntl": (72, 25), "dup": (32, 23), "dup2": (33, None),
    "dup3": (292, 24), "pipe2": (293, 59), "socket": (41, 198), "socketpair": (53, 199),
    "getsockname": (51, 204), "getsockopt": (55, 209), "eventfd2": (290, 19), "epoll_create1": (291, 20),
    "epoll_ctl": (233, 21), "epoll_wait": (232, None), "epoll_pwait": (281, 22), "poll": (7, None),
    "ppoll": (271, 73), "select": (23, None), "pselect6": (270, 72), "mmap": (9, 222),
    "mprotect": (10, 226), "munmap": (11, 215), "mremap": (25, 216), "madvise": (28, 233), "brk": (12, 214),
    "mbind": (237, 235), "get_mempolicy": (239, 236), "membarrier": (324, 283), "futex": (202, 98),
    "rseq": (334, 293), "set_robust_list": (273, 99), "sched_yield": (24, 124),
    "sched_getaffinity": (204, 123), "sched_setaffinity": (203, 122), "getcpu": (309, 168),
    "prctl": (157, 167), "exit": (60, 93), "exit_group": (231, 94), "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135), "rt_sigreturn": (15, 139), "sigaltstack": (131, 132),
    "restart_syscall": (219, 128), "nanosleep": (35, 101), "clock_nanosleep": (230, 115),
    "clock_gettime": (228, 113), "clock_getres": (229, 114), "gettimeofday": (96, 169),
    "setitimer": (38, 103), "times": (100, 153), "getpid": (39, 172), "getppid": (110, 173),
    "gettid": (186, 178), "getuid": (102, 174), "geteuid": (107, 175), "getgid": (104, 176),
    "getegid": (108, 177), "getgroups": (115, 158), "getpgid": (121, 155), "getsid": (124, 156),
    "getpriority": (140, 141), "getrusage": (98, 165), "prlimit64": (302, 261), "getrandom": (318, 278),
    "uname": (63, 160), "sysinfo": (99, 179), "umask": (95, 166),
}
"""They read, or change only the process that makes them."""

CONDITIONAL: Numbers = {
    "openat": (257, 56), "mkdir": (83, None), "mkdirat": (258, 34), "connect": (42, 203), "write": (1, 64),
    "writev": (20, 66), "ioctl": (16, 29), "clone": (56, 220), "clone3": (435, 435),
}
"""They are harmless with some arguments."""
# fmt: on
