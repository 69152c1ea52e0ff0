"""Weft against libfabric, UCX and Open MPI's own transports, and against itself."""

import argparse
import shlex
from dataclasses import replace

import common
import contenders
import table
from contenders import OPEN_MPI, STOCK, WEFT
from measure import Contender, Trial
from table import Row

KIB, MIB = 1 << 10, 1 << 20
LATENCY, RATE = Trial("latency", (8,)), Trial("rate", (8,))
SENDS = Trial("rate", (8,), ("--completions",))
BANDWIDTH = Trial("bandwidth", (MIB,))

RXM, RXD = "tcp;ofi_rxm", "udp;ofi_rxd"
LOSS = ("nft 'add table inet loss; add chain inet loss in { type filter hook input priority 0; };"
        " add rule inet loss in meta l4proto udp numgen random mod 100 < %d drop'")
ETHERNET = "ip link set lo mtu 1500"
SHAPE = f"{shlex.quote(str(contenders.TOP / 'test/scripts/shape-rails'))} 2gbit 2gbit"


def headline(options: argparse.Namespace) -> bool:
    near, far = contenders.everyone(options, True), contenders.everyone(options, False)
    one_sided = [*(contender for contender in near if contender.name in (WEFT, STOCK, OPEN_MPI)),
                 *contenders.ucx_one_sided()]
    return all([table.report(options, "on the node", [
        Row("latency, 8 B", near, LATENCY, 1.05),
        Row("rate, 8 B", near, RATE, 2.0),
        Row("latency, 1 KiB", near, Trial("latency", (KIB,)), 1.1),
        Row("latency, 16 KiB", near, Trial("latency", (16 * KIB,)), 1.1),
        Row("bandwidth, 64 KiB", near, Trial("bandwidth", (64 * KIB,)), 0.95),
        Row("bandwidth, 1 MiB", near, BANDWIDTH, 0.95),
        Row("bandwidth, 16 MiB", near, Trial("bandwidth", (16 * MIB,)), 0.95),
        Row("the same, one at a time", near, Trial("bandwidth", (16 * MIB,), ("--window", "1")), 0.95),
        Row("latency, 1 MiB, cold", near, Trial("latency", (MIB,), ("--cold",)), 1.1),
        Row("latency behind 1,000 receives", near, Trial("latency", (8,), ("--posted", "1000")), 1.05),
    ]), table.report(options, "one-sided on the node", [
        Row("write, 8 B", one_sided, Trial("write", (8,)), 1.1),
        Row("read, 8 B", one_sided, Trial("read", (8,)), 1.1),
        Row("fetch-add, 8 B", one_sided, Trial("fetch-add", (8,)), 1.0),
        Row("write, 1 MiB", one_sided, Trial("write", (MIB,)), 0.95),
        Row("read, 1 MiB", one_sided, Trial("read", (MIB,)), 0.95),
    ]), table.report(options, "over tcp", [
        Row("latency, 8 B", far, LATENCY, 1.1),
        Row("latency, 16 KiB", far, Trial("latency", (16 * KIB,)), 1.1),
        Row("rate, 8 B", far, SENDS, 15),
        Row("rate, 8 B injects", far, RATE, 10),
        Row("bandwidth, 1 MiB", far, BANDWIDTH, 0.97),
    ]), encrypted(options)])


def encrypted(options: argparse.Namespace) -> bool:
    """No peer encrypts, so the rows give the cost, and have no target."""
    base = contenders.weft(options, "tcp")
    pair = [replace(base, name=name, settings={**base.settings, "FI_WEFT_ENCRYPT": value,
                                               "FI_WEFT_AUTH_KEY": "the benchmark's key"})
            for name, value in (("encrypted", "yes"), ("unencrypted", "no"))]
    return table.report(options, "encrypted tcp", [
        Row("latency, 8 B", pair, LATENCY),
        Row("latency, 16 KiB", pair, Trial("latency", (16 * KIB,))),
        Row("rate, 8 B", pair, SENDS),
        Row("bandwidth, 1 MiB", pair, BANDWIDTH)])


def idle_peers(options: argparse.Namespace) -> bool:
    def pair(provider: str) -> list[Contender]:
        alone = contenders.weft(options, provider)
        return [replace(alone, name="256 idle peers", command=[*alone.command, "--idle-peers", "256"]),
                replace(alone, name="none")]

    return table.report(options, "growth", [Row(f"latency, 8 B, {provider}", pair(provider), LATENCY,
                                                0.91) for provider in ("weft", "tcp")])


def layers(options: argparse.Namespace) -> bool:
    def rows(provider: str) -> list[Row]:
        pair = [contenders.weft(options, provider), *contenders.stock(options, provider)]
        name = provider[-3:]
        return [Row(f"{name} latency, 8 B", pair, LATENCY, 1.2),
                Row(f"{name} rate, 8 B", pair, SENDS, 1.2),
                Row(f"{name} rate, 8 B injects", pair, RATE),
                Row(f"{name} bandwidth, 1 MiB", pair, BANDWIDTH, 1.0)]

    def in_networks(title: str, provider: str, target: float, *setups: str) -> Row:
        """Each setup is a shell command that starts a side's network and settings."""
        base = contenders.weft(options, provider)
        return Row(title, [replace(base, name=name, command=[
            "unshare", "-rin", "sh", "-ec",
            f'PATH=$PATH:/usr/sbin; ip link set lo up; {setup}; exec "$@"', "sh", *base.command])
            for name, setup in zip(("with it", "without"), setups)], BANDWIDTH, target)

    small = f"{ETHERNET}; {LOSS}"
    rails = f"{SHAPE}; export FI_OFI_MRAIL_ADDR=127.0.0.1"
    return all([table.report(options, "layers", rows(RXM) + rows(RXD)),
                table.report(options, "layers, 1 MiB", [
                    in_networks("rxd, 1% loss", RXD, 0.5, LOSS % 1, LOSS % 0),
                    in_networks("the same at MTU 1500", RXD, 0.5, small % 1, small % 0),
                    in_networks("rxd, 5% loss at MTU 1500", RXD, 0, small % 5, small % 0),
                    in_networks("a second rail of 2 Gb/s", "ofi_mrail", 1.8, f"{rails},127.0.0.2",
                                rails)])])


def plugin(options: argparse.Namespace) -> bool:
    """The two run the same code, so the target only allows for noise."""
    def pair(links: str) -> list[Contender]:
        settings = {"FI_WEFT_LINKS": links, "FI_PROVIDER_PATH": common.plugin_path(options)}
        return [replace(contenders.on_ofi(options, name, library, "weft", settings), variant="")
                for name, library in (("plugin", options.stock),
                                      ("drop-in", common.weft_library(options)))]

    return table.report(options, "as a plugin", [
        Row(f"{links or 'on-node'} {trial.work}", pair(links), trial, 0.9)
        for links, rate in (("", RATE), ("tcp", SENDS)) for trial in (LATENCY, rate, BANDWIDTH)])
