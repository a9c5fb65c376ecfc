"""The system calls of x86-64 that data loading makes: their names, and what they acquire."""

import errno
import fcntl

_TABLE = """
0 read 1 write 2 open 3 close 4 stat 5 fstat 6 lstat 7 poll 8 lseek 9 mmap 10 mprotect 11 munmap
12 brk 13 rt_sigaction 14 rt_sigprocmask 15 rt_sigreturn 16 ioctl 17 pread64 18 pwrite64 19 readv
20 writev 21 access 22 pipe 23 select 24 sched_yield 25 mremap 28 madvise 32 dup 33 dup2 34 pause
35 nanosleep 39 getpid 41 socket 42 connect 43 accept 44 sendto 45 recvfrom 46 sendmsg 47 recvmsg
48 shutdown 49 bind 50 listen 51 getsockname 53 socketpair 54 setsockopt 55 getsockopt 56 clone
57 fork 58 vfork 59 execve 60 exit 61 wait4 62 kill 63 uname 72 fcntl 73 flock 77 ftruncate
79 getcwd 80 chdir 83 mkdir 84 rmdir 86 link 87 unlink 89 readlink 99 sysinfo 102 getuid 110 getppid
131 sigaltstack 157 prctl 158 arch_prctl 186 gettid 202 futex 203 sched_setaffinity
204 sched_getaffinity 213 epoll_create 217 getdents64 218 set_tid_address 219 restart_syscall
230 clock_nanosleep 231 exit_group 232 epoll_wait 233 epoll_ctl 234 tgkill 237 mbind 247 waitid
257 openat 258 mkdirat 262 newfstatat 263 unlinkat 270 pselect6 271 ppoll 273 set_robust_list
281 epoll_pwait 285 fallocate 288 accept4 290 eventfd2 291 epoll_create1 292 dup3 293 pipe2
302 prlimit64 318 getrandom 319 memfd_create 332 statx 334 rseq 434 pidfd_open 435 clone3
436 close_range
""".split()  # noqa: SIM905
_NAMES = dict(zip(map(int, _TABLE[::2]), _TABLE[1::2], strict=True))

_SHORTAGES = {
    errno.EMFILE: "open openat dup pipe pipe2 socket socketpair accept accept4 memfd_create "
    "eventfd2 epoll_create epoll_create1 pidfd_open",
    errno.ENOMEM: "mmap mremap",
    errno.ENOSPC: "ftruncate fallocate mkdir mkdirat",
    errno.EAGAIN: "clone clone3 fork vfork",
}
_SHORTAGE_OF = {name: code for code, names in _SHORTAGES.items() for name in names.split()}
_F_DUPFD_CLOEXEC = 1030

INTERRUPTIBLE = frozenset(
    "read readv write writev poll ppoll select pselect6 epoll_wait epoll_pwait connect accept "  # noqa: SIM905
    "accept4 sendto sendmsg recvfrom recvmsg wait4 waitid futex flock nanosleep clock_nanosleep "
    "pause".split()
)
# EINTR, and the kernel's own codes for a call that a handler has cut short.
INTERRUPTED = (-errno.EINTR, -512, -513, -514, -516)


def name_of(number: int) -> str:
    return _NAMES.get(number, f"call-{number}")


def shortage_of(name: str, arguments: tuple[int, ...]) -> int | None:
    """The errno that the call gives when what it acquires has run out."""
    if name == "fcntl" and arguments[1] in (fcntl.F_DUPFD, _F_DUPFD_CLOEXEC):
        return errno.EMFILE
    return _SHORTAGE_OF.get(name)
