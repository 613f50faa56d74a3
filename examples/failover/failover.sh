#!/bin/sh
# A rail dies while a remote disk is being written. Every byte must still arrive, by the other rail.
#   softhca cluster --hosts 2 --rails 2 -- examples/failover/failover.sh
# It needs qemu-img and nbdkit.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
await() { timeout 60 sh -c "until $1; do sleep 0.05; done"; }
address() { getent hosts "$1" | cut -d ' ' -f 1; }

# host1 serves an empty disk, and host0 maps it with a path on each rail.
head -c 8M /dev/urandom >data
truncate -s 8M disk
softhca on host1 softhca block serve --dir . --allow 10.0.0.0/8 &
await 'softhca on host1 softhca block status | grep -q 1234'
softhca block map disk --nbd disk.sock --policy round-robin \
  --path "$(address host1-rail0)" --path "$(address host1-rail1)" &
await 'test -S disk.sock'

# The copy takes over 30 writes on each rail. The tenth on rail 0 takes host0's port down.
fault=$(softhca fault add port-down,host=host0,device=softhca0,opcode=WRITE,nth=10)
qemu-img convert -n -f raw -O raw data 'nbd+unix:///?socket=disk.sock'

# The rail did die, writes that were on it did move to the other, and the data is whole.
softhca fault wait "$fault" --timeout 1s
softhca block status --json | grep -q '"failed_over": *[1-9]'
cmp data disk
echo "Rail 0 died in mid-transfer, and all 8 MiB arrived."
