// Runs a program as if the kernel lacked some features, by means of a seccomp filter.
//
// Usage: older_kernel FEATURE[,FEATURE...] PROGRAM [ARG...]
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/// A call fails with `error` if two of its arguments have these values. 0 makes it do nothing.
struct Lack {
  const char* feature;
  unsigned call;
  struct {
    unsigned index, value;
  } arguments[2];
  unsigned error;
};

#define PROCMAP_QUERY_REQUEST 0xc0686611
/// MREMAP_MAYMOVE, MREMAP_FIXED and MREMAP_DONTUNMAP.
#define MOVE_AND_LEAVE_MAPPING 7

static const struct Lack kLacks[] = {
    {"offloads", SYS_setsockopt, {{1, IPPROTO_UDP}, {2, UDP_SEGMENT}}, ENOPROTOOPT},
    {"offloads", SYS_setsockopt, {{1, IPPROTO_UDP}, {2, UDP_GRO}}, ENOPROTOOPT},
    {"steering", SYS_setsockopt, {{1, SOL_SOCKET}, {2, SO_ATTACH_REUSEPORT_CBPF}}, ENOPROTOOPT},
    {"ipv6", SYS_socket, {{0, AF_INET6}, {0, AF_INET6}}, EAFNOSUPPORT},
    {"buffers", SYS_setsockopt, {{1, SOL_SOCKET}, {2, SO_RCVBUF}}, 0},
    {"buffers", SYS_setsockopt, {{1, SOL_SOCKET}, {2, SO_SNDBUF}}, 0},
    {"procmap", SYS_ioctl, {{1, PROCMAP_QUERY_REQUEST}, {1, PROCMAP_QUERY_REQUEST}}, ENOTTY},
    {"populate", SYS_madvise, {{2, MADV_POPULATE_READ}, {2, MADV_POPULATE_READ}}, EINVAL},
    {"populate", SYS_madvise, {{2, MADV_POPULATE_WRITE}, {2, MADV_POPULATE_WRITE}}, EINVAL},
    {"dontunmap", SYS_mremap, {{3, MOVE_AND_LEAVE_MAPPING}, {3, MOVE_AND_LEAVE_MAPPING}}, EINVAL},
    {"membarrier", SYS_membarrier, {{1, 0}, {1, 0}}, ENOSYS},
    {"pwait2", SYS_epoll_pwait2, {{4, 0}, {4, 0}}, ENOSYS},
    {"sandbox", SYS_epoll_pwait2, {{4, 0}, {4, 0}}, EACCES},
    {"sandbox", SYS_setsockopt, {{1, IPPROTO_UDP}, {2, UDP_SEGMENT}}, 0},
    {"sandbox", SYS_setsockopt, {{1, SOL_SOCKET}, {2, SO_ATTACH_REUSEPORT_CBPF}}, 0},
};

static int take_away(const struct Lack* lack) {
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, lack->call, 0, 5),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
               offsetof(struct seccomp_data, args) + sizeof(__u64) * lack->arguments[0].index),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, lack->arguments[0].value, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
               offsetof(struct seccomp_data, args) + sizeof(__u64) * lack->arguments[1].index),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, lack->arguments[1].value, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | lack->error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog program = {sizeof code / sizeof *code, code};
  return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

int main(int count, char** arguments) {
  if (count < 3 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return 2;
  for (char* feature = NULL; (feature = strsep(&arguments[1], ",")) != NULL;) {
    int is_known = 0;
    for (size_t i = 0; i < sizeof kLacks / sizeof *kLacks; ++i) {
      if (strcmp(feature, kLacks[i].feature) == 0) is_known = take_away(&kLacks[i]) == 0;
    }
    if (!is_known) {
      fprintf(stderr, "older_kernel: cannot take away %s\n", feature);
      return 2;
    }
  }
  execvp(arguments[2], &arguments[2]);
  perror(arguments[2]);
  return 127;
}
