// The hooks that no stock program in paths_test.py reaches.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <string>

#include <gtest/gtest.h>

#include "test_device.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" int __open_2(const char*, int);
extern "C" int __xstat(int, const char*, struct stat*);
// NOLINTEND(bugprone-reserved-identifier)

namespace {

constexpr const char* kFirmwareFile = "/sys/class/infiniband/test0/fw_ver";

std::string read_and_close(int file) {
  std::string text(8, '?');
  text.resize(std::max(read(file, text.data(), text.size()), 0L));
  close(file);
  return text;
}

TEST(Dlopen, AnyNameOfLibibverbsGivesOurLibrary) {
  for (const char* name : {"libibverbs.so", "libibverbs.so.1", "/no/where/libibverbs-1a2b.so.1"}) {
    void* handle = dlopen(name, RTLD_NOW);
    ASSERT_NE(handle, nullptr) << name;
    EXPECT_EQ(dlsym(handle, "guest_read_byte"), &guest_read_byte);
    EXPECT_EQ(dlclose(handle), 0);
  }
  EXPECT_EQ(dlopen("/libibverbs.so/other.so", RTLD_NOW), nullptr);
  EXPECT_NE(dlopen(nullptr, RTLD_NOW), nullptr);
}

// A sanitizer's own hook on dlopen loses the caller.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
TEST(Dlopen, TheCallersRunpathStillApplies) {
  void* handle = dlopen("libguest_plugin.so", RTLD_NOW);
  ASSERT_NE(handle, nullptr) << dlerror();
  EXPECT_EQ(reinterpret_cast<int (*)()>(dlsym(handle, "guest_plugin_answer"))(), 42);
}
#endif

TEST(Dlopen, TheFirstUseOfAHookKeepsThePendingError) {
  ASSERT_EQ(dlopen("libnothing.so", RTLD_NOW), nullptr);
  EXPECT_EQ(euidaccess("/", F_OK), 0);
  EXPECT_NE(dlerror(), nullptr);
}

TEST(Netlink, OnlyTheRdmaFamilyIsRefused) {
  EXPECT_EQ(socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA), -1);
  EXPECT_EQ(errno, EPROTONOSUPPORT);
  EXPECT_EQ(close(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE)), 0);
}

TEST(Paths, EveryWayOfOpeningReadsTheFileAndKeepsErrno) {
  errno = EDOM;
  EXPECT_EQ(read_and_close(open(kFirmwareFile, O_RDONLY)), "1.2.3\n");
  EXPECT_EQ(read_and_close(__open_2(kFirmwareFile, O_RDONLY)), "1.2.3\n");
  const int directory = open("/sys/class/infiniband", O_PATH);
  EXPECT_EQ(read_and_close(openat(directory, "test0/fw_ver", O_RDONLY)), "1.2.3\n");
  EXPECT_EQ(errno, EDOM);
  close(directory);

  std::string word;
  std::ifstream{kFirmwareFile} >> word;
  EXPECT_EQ(word, "1.2.3");
  FILE* stream = freopen(kFirmwareFile, "r", fopen("/dev/null", "r"));
  ASSERT_NE(stream, nullptr);
  EXPECT_EQ(fgetc(stream), '1');
  fclose(stream);
}

TEST(Paths, OpeningACharacterDeviceReachesTheDeviceByAnySpelling) {
  EXPECT_EQ(read_and_close(open("//dev/./infiniband//rdma_cm", O_RDWR)), std::string(8, '\0'));
  struct stat status{};
  ASSERT_EQ(__xstat(1, "/dev/infiniband/uverbs0", &status), 0);
  EXPECT_TRUE(S_ISCHR(status.st_mode));
}

TEST(Paths, MistakesGetTheKernelsErrors) {
  const auto error_of = [](const std::string& path, int flags) {
    return open(path.c_str(), flags, 0600) < 0 ? errno : 0;
  };
  const std::string file = kFirmwareFile;
  EXPECT_EQ(error_of(file, O_WRONLY), EACCES);
  EXPECT_EQ(error_of(file + "x", O_RDONLY), ENOENT);
  EXPECT_EQ(error_of(file + "/", O_RDONLY), ENOTDIR);
  EXPECT_EQ(error_of(file + "/x", O_RDONLY), ENOTDIR);
  EXPECT_EQ(error_of(file, O_DIRECTORY), ENOTDIR);
  EXPECT_EQ(error_of("/dev/infiniband", O_RDWR), EISDIR);
  EXPECT_EQ(error_of("/dev/infiniband/" + std::string(5000, 'x'), O_RDONLY), ENAMETOOLONG);
}

TEST(Paths, TheCLibrarysOwnWalkersSeeTheTree) {
  glob_t found{};
  ASSERT_EQ(glob("/sys/class/infini*/*/ports/1/gids/[01]", 0, nullptr, &found), 0);
  ASSERT_EQ(found.gl_pathc, 2U);
  EXPECT_STREQ(found.gl_pathv[1], "/sys/class/infiniband/test0/ports/1/gids/1");
  globfree(&found);

  dirent** entries = nullptr;
  const auto is_uverbs = [](const dirent* entry) -> int { return entry->d_name[0] == 'u'; };
  ASSERT_EQ(scandir("/dev/infiniband", &entries, is_uverbs, alphasort), 1);
  EXPECT_STREQ(entries[0]->d_name, "uverbs0");
  free(entries[0]);
  free(static_cast<void*>(entries));

  EXPECT_EQ(std::filesystem::canonical("/sys/class/infiniband/test0/ports/../device/"),
            "/sys/devices/pci5348:07/5348:07:00.0");
}

}  // namespace
