// What the test library exports besides the hooks: the steps that the verbs take.
#pragma once

extern "C" {
/// As a registration does.
[[gnu::visibility("default")]] void guest_install_guard();
/// As a post does. Whether the byte could be read.
[[gnu::visibility("default")]] bool guest_read_byte(const void* address);
}
