"""What the nfs and smb suites do to a real driver. Each scenario has volumes of its own."""

from .file_servers import overlay_programs
from .share_node import FAILS, HANGS, RemoteNode


def start_volume(node, server, name, propagations=("rslave",), **access):
    server.make(name, "first")
    node.bring_up(name, **access)
    for propagation in propagations:
        node.start_workload(name, propagation)
    node.wait_agreement(name, "ok", "first")


def end_volume(node, name):
    node.stop_workloads(name)
    node.take_down(name)


def an_outage_shows_and_passes(node, server):
    start_volume(node, server, "outage")
    server.stop()
    node.wait_agreement("outage", "hung", HANGS)
    server.resume()
    node.wait_agreement("outage", "ok", "first")
    end_volume(node, "outage")


def a_stale_volume_shows_and_is_not_handed_out(node, server):
    start_volume(node, server, "removed")
    server.remove("removed")
    node.wait_agreement("removed", "dead", FAILS)
    assert node.publish_again("removed", "too-early").startswith("refused: ")
    server.make("removed", "second")
    assert node.publish_again("removed", "in-time") == "second"
    node.wait_agreement("removed", "ok", "second")
    end_volume(node, "removed")


def running_workloads_outlive_stale_handles_and_a_kill_of_nssup(node, server):
    def remake(text):
        server.remove("healed")
        server.make("healed", text)
        node.wait_read("healed", text)
        node.wait_agreement("healed", "ok", text)

    def start_another_pod(text):
        assert node.publish_again("healed", "another") == text
        node.wait_agreement("healed", "ok", text)

    start_volume(node, server, "healed")
    remake("second")
    start_another_pod("second")
    node.restart_nssup(heal="node")
    start_another_pod("second")
    node.restart_nssup(heal="workloads")
    node.start_workload("healed", "rprivate")
    remake("third")
    node.assert_healthy()
    end_volume(node, "healed")


def a_stale_volume_of_one_node_waits_for_force(node, server):
    node.restart_nssup(heal="workloads")
    start_volume(node, server, "single", ("rslave", "rprivate"), mode="SINGLE_NODE_WRITER")
    server.remove("single")
    server.make("single", "second")
    node.wait_agreement("single", "dead", FAILS)
    node.nssup("recover", "--force", "single")
    node.wait_agreement("single", "ok", "second")
    end_volume(node, "single")


def volumes_are_torn_down_with_the_server_down(node, server):
    """The volumes share a connection, and with NFS a superblock, so an abort would reach all."""
    for name in ("deleted", "forced", "bystander"):
        start_volume(node, server, name)
    server.stop()
    node.begin_write("bystander")
    node.restart_nssup(heal="node")
    for name in ("deleted", "forced", "bystander"):
        node.wait_agreement(name, "hung", HANGS)

    end_volume(node, "deleted")
    node.begin_force("forced")

    server.resume()
    node.finish_write()
    assert (server.export / "bystander/copy").read_text() == "first"
    node.finish_force()
    for name in ("forced", "bystander"):
        node.wait_agreement(name, "ok", "first")
        end_volume(node, name)


def a_heal_that_the_kernel_takes_off_is_made_again(node, server):
    """For NFS alone."""
    node.restart_nssup(heal="workloads")
    start_volume(node, server, "twice")
    server.remove("twice")
    server.make("twice", "second")
    node.wait_agreement("twice", "ok", "second")
    node.mount_by_hand("twice")
    node.wait_read("twice", "second")
    node.wait_agreement("twice", "ok", "second")
    end_volume(node, "twice")


SCENARIOS = [
    an_outage_shows_and_passes,
    a_stale_volume_shows_and_is_not_handed_out,
    running_workloads_outlive_stale_handles_and_a_kill_of_nssup,
    a_stale_volume_of_one_node_waits_for_force,
    volumes_are_torn_down_with_the_server_down,
]


def run_scenarios(rig, guest, server_class, module, driver, profile, stages, more=()):
    """In one test, since the boot takes much of the time."""
    overlay_programs(rig)
    server = server_class(rig)
    guest.boot()
    guest.run("modprobe", module)
    node = RemoteNode(guest, [driver], profile, server.context, server.secrets, stages)
    for scenario in [*SCENARIOS, *more]:
        print(scenario.__name__.replace("_", " "))
        scenario(node, server)
        node.assert_nothing_left()
