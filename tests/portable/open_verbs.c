// Reaches the device through dlopen and dlsym, whose hooks are written in assembly for each
// processor.
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "FAILED: %s\n", what);
  exit(1);
}

static void list_devices_through(const char* library) {
  void* handle = dlopen(library, RTLD_NOW);
  require(handle != NULL, "the library opens");
  struct ibv_device** (*list_devices)(int*) = dlsym(handle, "ibv_get_device_list");
  require(list_devices != NULL, "its handle leads to the verbs");
  int count = 0;
  struct ibv_device** devices = list_devices(&count);
  require(count == 1 && strcmp(devices[0]->name, "softhca0") == 0, "they list the device");
  printf("%s gives %s\n", library, devices[0]->name);
}

int main(void) {
  // If the hook lost the return address, the search would begin after the preloaded library.
  require(dlsym(RTLD_NEXT, "dlopen") == dlsym(RTLD_DEFAULT, "dlopen"), "RTLD_NEXT starts here");
  require(dlsym(RTLD_DEFAULT, "puts") == (void*)puts, "RTLD_DEFAULT finds the C library");
  list_devices_through("libibverbs.so.1");
  list_devices_through("librdmacm.so.1");
  return 0;
}
