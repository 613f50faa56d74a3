"""The Python package. tests/programs/test_python.py installs it and runs these under pytest."""

import os
import signal
import sys
from pathlib import Path

import pytest
import softhca
from softhca import Cluster, Error, ProgramFailed, Timeout

PINGPONG = "ibv_rc_pingpong -e -g 1"


@pytest.fixture(scope="module")
def shared():
    with Cluster(hosts=3, rails=2) as cluster:
        yield cluster


def test_a_program_gets_its_host_directory_environment_and_input(shared, tmp_path):
    process = shared.hosts[2].run(["sh", "-c", 'uname -n; pwd; echo "$WORD"; cat; echo e >&2'],
                                  cwd=tmp_path, env={"WORD": "a b"}, input="typed")
    assert process.stdout == f"host2\n{tmp_path}\na b\ntyped"
    assert (process.stderr, process.status) == ("e\n", 0)
    assert shared.hosts[2].address(rail=1) == "10.1.0.3"


def test_a_failure_is_raised_with_the_programs_output(shared):
    host = shared.hosts[1]
    with pytest.raises(ProgramFailed, match="on host1 ended with status 3\nwhy") as failure:
        host.run("sh -c 'echo why; exit 3'")
    assert failure.value.status == 3
    assert host.run("no-such-program", check=False).status == 127
    with pytest.raises(ProgramFailed, match="cannot start the program.*nowhere"):
        host.run("true", cwd="/nowhere")
    with pytest.raises(Error, match="ended without printing"):
        host.start("true").wait_for_output("never")


def test_a_program_can_be_awaited_and_signalled(shared):
    process = shared.hosts[1].start("sh -c 'echo port 7; exec sleep 600'")
    assert process.wait_for_output(r"port (\d)")[1] == "7"
    with pytest.raises(Timeout, match="has not ended after 0.01 s"):
        process.wait(0.01)
    assert process.status is None
    process.kill(signal.SIGTERM)
    assert process.wait(check=False) == -signal.SIGTERM


def test_a_listener_of_rdma_cm_can_be_awaited(shared):
    client, server, _ = shared.hosts
    program = server.start(["rping", "-s", "-p", 7471, "-C", 1])
    server.wait_for_port(7471)
    for host, port in (client, 7471), (server, 471):
        with pytest.raises(Timeout, match=f"a listener on port {port}"):
            host.wait_for_port(port, timeout=0.01)
    client.run(["rping", "-c", "-a", server.address(), "-p", 7471, "-C", 1])
    program.wait()


def test_a_rule_that_waits_for_requests_at_their_receiver_is_explained(capsys):
    with Cluster(hosts=2) as cluster:
        client, server = cluster.hosts
        for host in cluster.hosts:
            cluster.add_fault(f"gid-change,host={host.name},opcode=READ,nth=99")
        server.start("rping -s -C 1")
        server.wait_for_port(7174)
        client.run("rping -c -a host1-rail0 -C 1")
    # Only the server of rping reads.
    lines = capsys.readouterr().err.splitlines()
    assert ["no request matched it" in line for line in lines] == [False, True, False]


def test_a_fault_is_added_awaited_counted_and_removed(shared):
    client, server, idle = shared.hosts
    with shared.add_fault("drop,host=host0,opcode=SEND,nth=2") as fault:
        with pytest.raises(Timeout, match="fired 0 of 1 times"):
            fault.wait(0.01)
        programs = [server.start(f"{PINGPONG} -n 100000000")]
        server.wait_for_port(18515)
        programs.append(client.start(f"{PINGPONG} -n 100000000 host1"))
        fault.wait()
        softhca.wait_until(lambda: client.counters()["resent_packets"])
        assert client.counters()["sent_packets"] < shared.counters()["sent_packets"]
        assert not idle.counters()
        for program in programs:
            program.kill()
    assert fault.fired == 1
    assert "drop" not in client.run("softhca fault list").stdout
    with pytest.raises(ProgramFailed, match="dorp"):
        shared.add_fault("dorp")


def test_a_fault_may_be_cleared_within_its_block(shared):
    with shared.add_fault("port-down,host=host2") as fault:
        shared.clear_faults()
    assert fault.fired == 1
    with shared.add_fault("drop"):
        shared.hosts[0].run("softhca fault clear")


def test_a_bad_argument_is_named(shared):
    with pytest.raises(Error, match="env takes only strings, not 'NR': 2"):
        shared.hosts[0].run("true", env={"NR": 2})
    with pytest.raises(Error, match="host0 has no rail 5"):
        shared.hosts[0].address(5)


@pytest.mark.softhca(hosts=1, check=True)
def test_findings_can_be_read_and_fail_the_cluster(softhca_cluster):
    assert softhca_cluster.findings() == []
    softhca_cluster.hosts[0].run(["./send_buffer_changed"], check=False)
    finding, = softhca_cluster.findings()
    assert (finding.check, finding.severity) == ("send-buffer-changed", "warning")
    with pytest.raises(ProgramFailed, match="status 66\nwarning send-buffer-changed in "):
        softhca_cluster.close()
    assert softhca_cluster.findings() == [finding]


@pytest.mark.softhca(hosts=2, rails=2)
@pytest.mark.parametrize("softhca_cluster", [{"hosts": 1}], indirect=True)
def test_closing_ends_the_programs_and_keeps_their_output(softhca_cluster):
    host, = softhca_cluster.hosts
    process = host.start("sh -c 'echo $SOFTHCA_RAILS; sleep 600'")
    process.wait_for_output("\n")
    assert softhca_cluster.close() == 0
    assert (process.status, process.stdout) == (-signal.SIGKILL, "2\n")
    with pytest.raises(Error, match="the cluster is closed"):
        host.run("true")


def test_a_cluster_that_cannot_start_says_why():
    with pytest.raises(ProgramFailed, match="did not start: softhca: --hosts: '0'"):
        Cluster(hosts=0)


def test_the_launcher_is_found_by_variable_path_or_source_tree(monkeypatch, tmp_path):
    def program(path):
        path.parent.mkdir(parents=True)
        path.touch(0o755)
        return path

    on_path = softhca.find_launcher()
    assert str(on_path.parent) in os.get_exec_path()
    monkeypatch.setenv("SOFTHCA_LAUNCHER", str(program(tmp_path / "chosen/softhca")))
    assert softhca.find_launcher() == tmp_path / "chosen/softhca"
    monkeypatch.setenv("SOFTHCA_LAUNCHER", str(tmp_path))
    with pytest.raises(Error, match="SOFTHCA_LAUNCHER is .* not a program"):
        softhca.find_launcher()

    monkeypatch.delenv("SOFTHCA_LAUNCHER")
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    with pytest.raises(Error, match="set SOFTHCA_LAUNCHER"):
        softhca.find_launcher()
    release = program(Path.cwd() / "source/build/release/bin/softhca")
    program(Path.cwd() / "source/build/asan/bin/softhca")
    assert softhca.find_launcher() == release
    installed = program(tmp_path / "bin/softhca")
    assert softhca.find_launcher() == installed
