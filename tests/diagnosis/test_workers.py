import functools
import importlib.util
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import ckptdoctor
from ckptdoctor.diagnosis import cluster, inputs, tasks
from ckptdoctor.diagnosis.options import Depth

NEW = "torch==2.6.0,python==3.12"
SPAWN = multiprocessing.get_context("spawn")
inspect = functools.partial(ckptdoctor.inspect, target=NEW, tensors=True)

needs_dask = pytest.mark.skipif(
    importlib.util.find_spec("distributed") is None, reason="a Dask cluster hangs under Wine"
)


def test_own_processes_give_the_reports_of_a_plain_run(store):
    assert inspect(["store", "absent.pt"], jobs=2) == inspect(["store", "absent.pt"])


def test_an_executor_in_another_folder_gives_them_too_and_is_left_running(store):
    plain = inspect(["store", "absent.pt"])
    assert "run.args" in [finding.key_path for finding in plain.findings]
    with ProcessPoolExecutor(1, SPAWN, os.chdir, (store,)) as executor:
        assert inspect(["store", "absent.pt"], executor=executor) == plain
        assert executor.submit(abs, -1).result() == 1


def test_the_files_are_read_here_when_an_executor_has_broken(store, caplog):
    with ProcessPoolExecutor(1, SPAWN, os._exit, (1,)) as executor:
        assert inspect(store, executor=executor) == inspect(store)
    assert "the workers are gone" in caplog.text


@pytest.mark.parametrize("threads", [0, 2])
def test_a_fault_in_reading_one_file_spares_the_rest(store, monkeypatch, threads):
    plain, opened = inspect(store).files, inputs.opened

    def faulty(path):
        if path.endswith("b.pt"):
            raise MemoryError
        return opened(path)

    monkeypatch.setattr(inputs, "opened", faulty)
    files = inspect(store, executor=ThreadPoolExecutor(threads) if threads else None).files
    (odd,) = (file for file, before in zip(files, plain, strict=True) if file != before)
    assert odd.is_unreadable
    assert "b.pt failed (MemoryError)" in odd.findings[0].message


@pytest.mark.skipif(sys.platform != "linux", reason="the workers inherit the fault by a fork")
def test_a_file_that_kills_its_worker_is_the_only_one_lost(store):
    for number in range(100):
        shutil.copy(store / "a.pt", store / f"copy{number:03}.pt")
    program = f"""
        import os, ckptdoctor
        from ckptdoctor.diagnosis import inputs

        plain, opened = ckptdoctor.inspect("store", target="{NEW}").files, inputs.opened
        inputs.opened = lambda path: os._exit(9) if path.endswith("050.pt") else opened(path)
        files = ckptdoctor.inspect("store", target="{NEW}", jobs=3).files
        for file, before in zip(files, plain, strict=True):
            if file != before:
                print(file.path, file.findings[0].code)
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    assert subprocess.check_output(command, timeout=100) == b"store/copy050.pt unreadable\n"


def test_a_worker_of_another_version_is_refused():
    with pytest.raises(ckptdoctor.CkptDoctorError, match="a worker has ckptdoctor"):
        tasks.observe_all("0.0.1", os.getcwd(), Depth(), ["a.pt"])


def test_no_jobs_is_wrong_usage(store):
    with pytest.raises(ckptdoctor.CkptDoctorError, match="at least 1"):
        inspect(store, jobs=0)


@needs_dask
def test_a_cluster_without_workers_is_not_waited_for(store, monkeypatch, caplog):
    from distributed import LocalCluster

    monkeypatch.setattr(cluster, "DESERTED_SECONDS", 0.2)
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as empty,
        cluster.connected(empty.scheduler_address) as executor,
    ):
        assert inspect(store, executor=executor) == inspect(store)
    assert "has had no worker" in caplog.text


@needs_dask
def test_a_result_that_never_arrives_does_not_keep_the_program_alive():
    program = """
        import threading
        from distributed import Future, LocalCluster
        from ckptdoctor.diagnosis import cluster

        fetching = threading.Event()

        def fetch_for_ever(task):  # as when the client's loop stops in the middle of a fetch
            fetching.set()
            threading.Event().wait()

        Future.result = fetch_for_ever
        options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
        with LocalCluster(n_workers=1, processes=False, **options) as local:
            with cluster.connected(local.scheduler_address) as executor:
                executor.submit(abs, -1)
                print(fetching.wait(60))
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    assert subprocess.check_output(command, timeout=100).split() == [b"True"]


@needs_dask
def test_a_scheduler_that_is_not_there_or_has_no_extra(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ckptdoctor.CkptDoctorError, match="can't reach a Dask scheduler"):
            cluster.connected(address).__enter__()
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ckptdoctor.CkptDoctorError, match=r"ckptdoctor\[dask\]"):
        cluster.connected(address).__enter__()
