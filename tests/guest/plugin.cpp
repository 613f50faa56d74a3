// A library that only the test program's RUNPATH leads to.
extern "C" [[gnu::visibility("default")]] int guest_plugin_answer() { return 42; }
