"""Opens the named device, and prints its first port as JSON: at once, and after each event."""

import ctypes
import ipaddress
import json
import sys

EVENTS = {9: "PORT_ACTIVE", 10: "PORT_ERR", 18: "GID_CHANGE"}
STATES = {1: "DOWN", 4: "ACTIVE"}
GIDS_SHOWN = 8

verbs = ctypes.CDLL("libibverbs.so.1")
verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
verbs.ibv_get_device_name.restype = ctypes.c_char_p
verbs.ibv_open_device.restype = ctypes.c_void_p


def open_device(name):
    for address in verbs.ibv_get_device_list(None):
        if address is None:
            sys.exit(f"there is no device {name}")
        device = ctypes.c_void_p(address)
        if verbs.ibv_get_device_name(device).decode() == name:
            return ctypes.c_void_p(verbs.ibv_open_device(device))


def gid_at(context, index):
    raw = ctypes.create_string_buffer(16)
    assert verbs.ibv_query_gid(context, 1, index, raw) == 0
    gid = ipaddress.IPv6Address(raw.raw)
    return None if gid.is_unspecified else str(gid.ipv4_mapped or gid)


def show(context, event):
    attributes = (ctypes.c_int * 16)()
    assert verbs.ibv_query_port(context, 1, attributes) == 0
    state, _, mtu_code = attributes[:3]
    print(json.dumps({"event": event, "state": STATES[state], "mtu": 128 << mtu_code,
                      "gids": [gid_at(context, index) for index in range(GIDS_SHOWN)]}), flush=True)


def main():
    context = open_device(sys.argv[1])
    show(context, None)
    event = (ctypes.c_int * 4)()
    while verbs.ibv_get_async_event(context, event) == 0:
        verbs.ibv_ack_async_event(event)
        show(context, EVENTS[event[2]])


if __name__ == "__main__":
    main()
