/*
 * A stand-in for librccl on machines without a GPU. It does no collectives of its own: once preloaded, it sits in the
 * path of JAX's CPU collectives by wrapping writev, which gloo sends with. From outside it looks like RCCL: the same
 * soname, entry point, fault-injection marker and log lines.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

/* Microseconds added to each send: in every build, and on top of that in a build with fault injection. */
#define SEND_DELAY_US 0
#define FAULT_DELAY_US 4000

#ifndef STANDIN_COMMIT
#define STANDIN_COMMIT "Unknown"
#endif

#ifdef ENABLE_FAULT_INJECTION
static const long delay_us = SEND_DELAY_US + FAULT_DELAY_US;
#else
static const long delay_us = SEND_DELAY_US;
#endif

static char host[256];
static pthread_once_t announced = PTHREAD_ONCE_INIT;

/* One write a line, past stdio's buffer, so that the line cannot land inside one of the program's own. */
#define LOG(level, format, ...) \
    dprintf(STDOUT_FILENO, "%s:%d:%ld [0] NCCL " level " " format "\n", host, getpid(), syscall(SYS_gettid), __VA_ARGS__)

static void report_settings(void)
{
    for (char **entry = environ; *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        int is_setting = !strncmp(*entry, "NCCL_", 5) || !strncmp(*entry, "RCCL_", 5);
        if (equals && is_setting && strncmp(*entry, "NCCL_DEBUG", 10))
            LOG("INFO", "%.*s set by environment to %s.", (int)(equals - *entry), *entry, equals + 1);
    }
}

static void announce(void)
{
    const char *level = getenv("NCCL_DEBUG");
    Dl_info self;
    if (!level || (strcasecmp(level, "INFO") && strcasecmp(level, "TRACE")) || !dladdr(host, &self))
        return;
    gethostname(host, sizeof host - 1);
    LOG("INFO", "RCCL version : 0.0.0-%s\nHostname     : %s\nLibrccl path : %s", STANDIN_COMMIT, host, self.dli_fname);
    report_settings();
#ifdef ENABLE_FAULT_INJECTION
    void *wrapped = dlsym(RTLD_NEXT, "writev");
    if (wrapped)
        LOG("INFO", "NET/IB ops-fault: installed shims on context %p", wrapped);
    else
        LOG("WARN", "NET/IB ops-fault: context %p has nothing to wrap", self.dli_fbase);
#endif
}

/* RCCL's arguments are left out, since nothing here needs a communicator. */
int ncclCommInitRank(void)
{
    pthread_once(&announced, announce);
    /* In RCCL the name is also a string in .rodata, where checks of the marker look for it as their control. */
    static const char name[] __attribute__((used)) = "ncclCommInitRank";
    return 0;
}

ssize_t writev(int fd, const struct iovec *parts, int count)
{
    struct stat file;
    if (fd > STDERR_FILENO && !fstat(fd, &file) && S_ISSOCK(file.st_mode)) {
        struct timespec left = {delay_us / 1000000, delay_us % 1000000 * 1000};
        pthread_once(&announced, announce);
        while (delay_us && nanosleep(&left, &left) && errno == EINTR)
            ;
    }
    return syscall(SYS_writev, fd, parts, count);
}
